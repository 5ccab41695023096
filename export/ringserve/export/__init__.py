"""The toolkit that turns trained networks into bundles. It knows no detector."""
