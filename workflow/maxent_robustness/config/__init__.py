"""The settings, with their defaults and limits, and the parsing and resolution of a config.

Settings are plain dataclasses that pydantic validates. Jobs receive them already validated, and so
never import pydantic.
"""
