"""The names of the shipped protocols. `--help` lists them, so this imports nothing slow."""

from pathlib import Path

FOLDER = Path(__file__).with_name("presets")
SHIPPED = tuple(sorted(path.stem for path in FOLDER.glob("*.toml")))
