"""Prints what this build is, and what can run here."""

import argparse
import dataclasses
import json

from unspool import info


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m unspool", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    as_json = parser.parse_args().json
    print(json.dumps(dataclasses.asdict(info()), indent=2) if as_json else info())


if __name__ == "__main__":
    main()
