// Writes branch_types.root, fields.root and empty_snapshot.root: root -b -q make_files.C (ROOT 6.40).
// Each branch NAME of the tree `events` has a copy NAME in `read_back`, as ROOT itself reads it.
#include <ROOT/RDataFrame.hxx>
#include <ROOT/RNTupleModel.hxx>
#include <ROOT/RNTupleWriter.hxx>
#include <TFile.h>
#include <TLeaf.h>
#include <TLorentzVector.h>
#include <TTree.h>
#include <map>
#include <variant>

struct Members {
  int size = 0;
  Double32_t one;        //[-500,500,20]
  Double32_t fixed[3];   //[-500,500,12]
  Float16_t mantissa[2]; //[0,0,10]
  Double32_t *counted;   //[size][-500,500,20]
  Float16_t *plain;      //[size]
};

void branch_types() {
  TFile file("branch_types.root", "recreate");
  TTree tree("events", "");
  int n;
  double d[12];
  float f[12];
  struct { float x[2], y[2]; short charge; } pair;
  struct { int n; float x[4]; } counted;
  struct __attribute__((packed)) { int run; ULong64_t event; } header;
  tree.Branch("n", &n, "n/I");
  tree.Branch("d_range", d, "d_range[n]/d[-500,500,20]");
  tree.Branch("d_all_bits", d, "d_all_bits[n]/d[-500,500]");
  tree.Branch("d_fixed", d, "d_fixed[4]/d[-500,500,16]");
  tree.Branch("d_rows", d, "d_rows[n][2]/d[-500,500,16]");
  tree.Branch("d_angle", d, "d_angle[n]/d[-pi,2pi,16]");
  tree.Branch("d_mantissa", d, "d_mantissa[n]/d[0,0,12]");
  tree.Branch("d_float", d, "d_float[n]/d[0,0,20]");
  tree.Branch("d_plain", d, "d_plain[n]/d");
  tree.Branch("d_one", d, "d_one/d[-500,500,10]");
  tree.Branch("f_range", f, "f_range[n]/f[-500,500,18]");
  tree.Branch("f_fixed", f, "f_fixed[4]/f[-500,500,9]");
  tree.Branch("f_mantissa", f, "f_mantissa[n]/f[0,0,8]");
  tree.Branch("f_long", f, "f_long[n]/f[0,0,20]");
  tree.Branch("f_plain", f, "f_plain[n]/f");
  tree.Branch("pair", &pair, "x[2]/F:y[2]/F:charge/S");
  tree.Branch("counted", &counted, "m/I:x[m]/F");
  tree.Branch("header", &header, "run/I:event/l");
  tree.Branch("mixed", d, "a/D:b/d[-500,500,20]:c[n]/D");
  Members members;
  members.counted = new double[4];
  members.plain = new float[4];
  tree.Branch("members.", &members);
  std::vector<std::vector<float>> nested{{1}};
  TLorentzVector vector;
  char text[] = "text";
  tree.Branch("nested", &nested);
  tree.Branch("object", &vector, 32000, 0);
  tree.Branch("text", text, "text/C");
  for (int entry = 0; entry < 3; entry++) {
    n = members.size = counted.n = (3 + 2 * entry) % 5;
    for (int i = 0; i < 12; i++) f[i] = d[i] = (i % 2 ? -1.37 : 41.9) * (i + 1) + entry;
    std::copy(f, f + 2, pair.x), std::copy(f + 2, f + 4, pair.y), std::copy(f, f + 4, counted.x);
    std::copy(d, d + 3, members.fixed), std::copy(f, f + 2, members.mantissa);
    std::copy(d, d + 4, members.counted), std::copy(f, f + 4, members.plain);
    pair.charge = entry - 1, members.one = d[4];
    header = {7, (1ull << 40) + entry};
    tree.Fill();
  }
  tree.Write();

  TTree copy("read_back", "");
  std::map<TLeaf *, std::vector<double>> values;
  for (auto *each : *tree.GetListOfLeaves()) {
    auto *leaf = static_cast<TLeaf *>(each);
    TString name = leaf->GetBranch()->GetName();
    if (leaf->GetBranch()->GetNleaves() > 1) name += TString(".") + leaf->GetName();
    if (!TString(" members. members.size nested object text ").Contains(" " + name + " "))
      copy.Branch(name, &values[leaf]);
  }
  for (int entry = 0; entry < 3; entry++) {
    tree.GetEntry(entry);
    for (auto &[leaf, list] : values) {
      leaf->GetBranch()->GetEntry(entry);
      list.clear();
      // A leaf does not give the values behind a member that is a pointer.
      TString name = leaf->GetBranch()->GetName();
      if (name == "members.counted") list.assign(members.counted, members.counted + n);
      else if (name == "members.plain") list.assign(members.plain, members.plain + n);
      else for (int i = 0; i < leaf->GetLen(); i++) list.push_back(leaf->GetValue(i));
    }
    copy.Fill();
  }
  copy.Write();
}

void fields() {
  auto model = ROOT::RNTupleModel::Create();
  *model->MakeField<std::array<float, 3>>("hits_x") = {1, 2, 0};
  *model->MakeField<std::array<float, 3>>("hits_y") = {3, 4, 0};
  *model->MakeField<int>("nHits") = 2;
  for (auto name : {"tracks_x", "tracks_y", "tracks_momentum"}) *model->MakeField<float>(name) = 9;
  model->MakeField<std::optional<std::uint64_t>>("event");
  *model->MakeField<std::string>("text") = "text";
  *model->MakeField<std::variant<int, float>>("either") = 1;
  model->AddField(std::make_unique<ROOT::RStreamerField>("streamed", "TLorentzVector"));
  auto event = model->GetDefaultEntry().GetPtr<std::optional<std::uint64_t>>("event");
  auto writer = ROOT::RNTupleWriter::Recreate(std::move(model), "events", "fields.root");
  writer->Fill();
  *event = (1ull << 63) + 1;
  writer->Fill();
}

void make_files() {
  branch_types();
  fields();
  ROOT::RDataFrame(1).Define("hits_x", "ROOT::RVecF{1}").Filter("false")
    .Snapshot("events", "empty_snapshot.root");
}
