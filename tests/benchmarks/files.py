"""Reading a long PDF, and editing many files, beside the bare programs."""

import subprocess
import sys
from itertools import count

from tests.benchmarks.timing import Mcp, compare
from tests.support import documents
from tests.support.files import put

PDFIUM = """
import sys, pypdfium2
for page in pypdfium2.PdfDocument(sys.argv[1]):
    sys.stdout.write(page.get_textpage().get_text_range())
"""
PROSE = "The committee met again to weigh the offers, and found that most of them fell short of"


def measure(bridge):
    project = bridge.folder / "project"
    subprocess.run(["git", "init", "--quiet", project], check=True)
    bridge.run("root", "add", project)
    bridge.run("config", "set", "read_only", "false")
    bridge.run("config", "set", "allow_patch", "true")
    ours = Mcp(bridge.url, bridge.client().headers)
    yield _pdf(ours, project / "long.pdf")
    yield _edit(ours, project)


def _pdf(ours, path):
    page = "\n".join([f"{PROSE} 1,250 in 2024.", PROSE, PROSE] * 16)
    data, versions = documents.pdf(*[page] * 300), count()

    def read():
        path.write_bytes(data + b"%% %d\n" % next(versions))  # The bridge keeps the text of a document that it knows.
        ours.call("read", "[Page 300 of 300]", paths=[str(path)], start_line=-60)

    def bare():
        subprocess.run([sys.executable, "-c", PDFIUM, path], check=True, capture_output=True)

    return compare("`read` of a 300-page PDF, beside a script with PDFium alone", read, bare, 1.5, rounds=9)


def _edit(ours, project):
    names = [f"src/part{number % 25}/module{number}.py" for number in range(500)]
    for name in names:
        put(project / name, "def total_0_(items):\n" + "    items = [item for item in items if item]\n" * 60)
    versions = count()

    def rename():
        version = next(versions)
        return f"total_{version}_", f"total_{version + 1}_"

    def edit():
        old, new = rename()
        ours.call("edit", "module499.py", paths=names, old=old, new=new)

    def sed():
        subprocess.run(["sed", "-i", "s/{}/{}/".format(*rename()), *names], cwd=project, check=True)

    return compare("`edit` of 500 files, beside `sed -i`", edit, sed, 10, rounds=9)
