"""The arithmetic behind `tabaug.ops`. Each back end offers the functions of `reference`."""
