"""Runs the named studies, or all of them, and rewrites their tables in `docs/results`."""

import sys
import time
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).parent

if __name__ == "__main__":
    failed = []
    (HERE.parent / "docs" / "results").mkdir(exist_ok=True)
    for name in sys.argv[1:] or sorted(path.stem[6:] for path in HERE.glob("study_*.py")):
        start, study = time.perf_counter(), import_module(f"study_{name}")
        title, _, method = study.__doc__.partition("\n\n")
        lines, passed = study.run()
        page = [f"# {title.rstrip('.')}", "", method.strip(), "", *lines]
        (HERE.parent / "docs" / "results" / f"{name}.md").write_text("\n".join(page) + "\n")
        print(*lines, f"{name}: {time.perf_counter() - start:.0f} s\n", sep="\n", flush=True)
        failed += [name] * (not passed)
    sys.exit(f"FAILED: {', '.join(failed)}" if failed else 0)
