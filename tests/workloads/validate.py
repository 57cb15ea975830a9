"""Prints each line of the recordings that the JSON Schema in the first argument refuses."""

import json
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

schema = json.loads(Path(sys.argv[1]).read_text())
Draft202012Validator.check_schema(schema)
validator = Draft202012Validator(schema)
for path in sys.argv[2:]:
    for number, line in enumerate(Path(path).read_text().splitlines(), 1):
        error = next(validator.iter_errors(json.loads(line)), None)
        if error:
            print(f"{number}: {error.message}")
