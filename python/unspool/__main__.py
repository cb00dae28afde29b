"""Prints what this build is, and what can run here."""

import argparse
import dataclasses
import json

from unspool import info


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m unspool", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument(
        "--require-cudnn", action="store_true", help="exit with 1 unless cuDNN can be loaded"
    )
    options, found = parser.parse_args(), info()
    print(json.dumps(dataclasses.asdict(found), indent=2) if options.json else found)
    if options.require_cudnn and not found.cudnn.loaded:
        parser.exit(1, f"unspool: {found.cudnn.error or 'this build has no cuDNN'}\n")


if __name__ == "__main__":
    main()
