"""Writes the GPU kernel sources into one C++ file, so that the library carries them.

Usage: embed.py OUTPUT DEPFILE
"""

import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
FOLDERS = ("common", "gpu", "hopper", "nvidia")
SUFFIXES = (".h", ".hpp", ".cuh", ".cu", ".hip")


def main(output: Path, depfile: Path) -> None:
    roots = [KERNELS / name for name in FOLDERS if (KERNELS / name).is_dir()]
    paths = sorted(path for root in roots for path in root.rglob("*"))
    files = [path for path in paths if path.suffix in SUFFIXES and path.is_file()]
    rows = "".join(
        f'{{"{path.relative_to(KERNELS)}", R"embedded({path.read_text("utf-8")})embedded"sv}},\n'
        for path in files
    )
    output.write_text(
        '#include "runtime/embedded_files.hpp"\n'
        # A literal knows its length. Counting it would take more steps than clang allows.
        "using namespace std::string_view_literals;\n"
        f"static constexpr hipdnn::EmbeddedFile files[] = {{\n{rows}}};\n"
        "std::span<const hipdnn::EmbeddedFile> hipdnn::embedded_files() { return files; }\n",
        "utf-8",
    )
    # Adding a file changes its folder's time, so listing the folders picks up new files.
    watched = [KERNELS, *roots, *(path for path in paths if path.is_dir()), *files]
    names = " ".join(str(path).replace(" ", "\\ ") for path in watched)
    depfile.write_text(f"{output}: {names}\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
