"""Which cuDNN an environment gets, and what is wrong with it."""
