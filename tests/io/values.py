"""The values that a model would get from a file, before they are scaled."""

import json
from contextlib import contextmanager
from dataclasses import asdict, replace

import openpyxl
import pandas as pd
import pytest

from tabaug.cli.reading import expected_for
from tabaug.io import Form, ReadOptions, read_chunks, read_table
from tabaug.messages import naming
from tabaug.tables import TableError, kinds
from tabaug.tables.cells import spell
from tabaug.tables.schema import infer_columns


def values_of(table, columns):
    columns = [column for column in columns if column.name in table.names]
    at = {j: table.names.index(column.name) for j, column in enumerate(columns)}
    settled, found = kinds.notations(table, at, dict(enumerate(columns))), {}
    for j, column in enumerate(columns):
        cells = table.cells(at[j])
        with naming(table.origin):
            if column.kind == "numeric":
                found[column.name] = column.read(cells, settled[j])[0]
            elif column.kind == "datetime":
                found[column.name] = column.instants(cells, settled[j])
            else:
                found[column.name] = [spell(cell).strip() or None for cell in cells.values]
    return pd.DataFrame(found)


def first(path, target=None, **options):
    """A training file's values, and what it leads a model to expect."""
    table, form = read_table(path, ReadOptions(**options))
    columns = infer_columns(table)
    form = Form.from_state(json.loads(json.dumps(asdict(replace(form, targets=[target])))))
    return values_of(table, columns), ([c for c in columns if c.name != target], form)


def later(path, trained, **options):
    chunks = read_chunks(path, ReadOptions(**options), expected_for(*trained))
    return pd.concat([values_of(table, trained[0]) for table, _ in chunks], ignore_index=True)


def write_workbook(path, rows, *merged_ranges, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, value in cells.items():
        book.active[address] = value
    for merged_range in merged_ranges:
        book.active.merged_cells.add(merged_range)
    book.save(path)
    return path


@contextmanager
def refused(pattern):
    """Expects an error, in the words of the command."""
    with pytest.raises(TableError) as caught:
        yield
    with pytest.raises(ValueError, match=pattern):
        raise ValueError(caught.value.for_command)
