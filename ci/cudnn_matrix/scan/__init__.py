"""What will break on a release of cuDNN, before anything is built."""
