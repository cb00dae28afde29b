"""What hygiene, scan and doctor share: a finding, and the reading of C++ and of ELF."""
