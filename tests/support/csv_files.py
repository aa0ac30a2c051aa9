import csv
import io

from regraft import storage


def read_rows(path):
    """Returns a CSV file's rows as dictionaries, from this machine or a bucket."""
    return list(csv.DictReader(io.StringIO(storage.read_bytes(str(path)).decode("utf-8-sig"), newline="")))
