import argparse
from dataclasses import dataclass

from ringserve.batch import required, section, setting
from ringserve.cli.options import add_settings, add_subject, read_settings


@dataclass(frozen=True)
class Gas:
    pressure: float = setting(1.0, "In bar", common=True)
    index: float = setting(1.0014, "Refractive index")


RADIATOR = section(Gas, "the radiator", common=("index",))


@dataclass(frozen=True)
class Settings:
    weights: str = required("A checkpoint")
    widths: int = setting(8, "Of the layers")
    seed: int = setting(0, "Of the split", group="chance")
    steps: int = setting(10, "Of training", common=True)
    gas: Gas = RADIATOR


def parser_of(kind):
    parser = argparse.ArgumentParser("ringserve train", add_help=False)
    add_subject(parser, ["mine"], "model", ["mine", "other"])
    add_settings(parser, kind)
    return parser


def outline(parser):
    usage, *groups = parser.format_help().split("\n\n")
    flags = [[word for word in group.split() if word.startswith("--")] for group in groups]
    return usage, [(group.split(":")[0], own) for group, own in zip(groups, flags, strict=True)]


def test_help_names_the_model_and_begins_with_the_common_options():
    assert outline(parser_of(Settings)) == (
        "usage: ringserve train mine --weights TEXT [options]",
        [
            ("options", ["--weights", "--steps", "--index"]),
            ("further options", ["--widths"]),
            ("chance", ["--seed"]),
            ("the radiator", ["--pressure"]),
        ],
    )


def test_groups_do_not_change_what_is_read():
    args = parser_of(Settings).parse_args(["mine", "--weights", "a", "--pressure", "2"])
    assert read_settings(args, Settings) == Settings("a", gas=Gas(2.0))


def test_a_switch_whose_name_begins_with_no_is_turned_on_by_that_name():
    @dataclass
    class Proof:
        no_expect: bool = setting(False, "Skip the proof")

    assert parser_of(Proof).parse_args(["mine", "--no-expect"]).no_expect is True
