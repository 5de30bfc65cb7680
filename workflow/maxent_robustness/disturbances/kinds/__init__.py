"""The built-in disturbances. The kind `my_kind` is the class `MyKind` in `my_kind.py`."""
