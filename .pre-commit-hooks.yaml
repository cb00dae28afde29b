- id: hygiene
  name: cudnn-matrix hygiene
  description: Check that headers force neither glog nor gflags on their users.
  # As a Python hook, pre-commit would build the package at the root, which is the library.
  language: script
  entry: ci/dev cudnn-matrix hygiene .
  pass_filenames: false
  files: '\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp|cmake)$|^ci/matrix\.toml$'
