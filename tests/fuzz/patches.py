"""Sound patches in both formats, and pieces to damage them with."""

HEAD, BEGIN, END = "--- a/f\n+++ b/f\n", "*** Begin Patch\n*** Update File: f\n", "\n*** End Patch\n"
PATCHES = [
    HEAD + "@@ -1,3 +1,3 @@ a\n a\n-b\n+B\n c\n",
    'diff --git a/f b/g\ncopy from "\\377"\ncopy to g\n',
    HEAD + "@@ -1 +1,2 @@\n a\n+é\n@@ -3 +3,0 @@\n-c\n\\ No newline at end of file\n",
    "diff --git a/f b/f\nindex de98044..7be73ce 100644\n" + HEAD + "@@ -0,0 +1 @@\n+x\r\n-- \n2.39\n",
    'diff --git "a/\\303\\251" "b/g h"\nrename from "\\303\\251"\nrename to g h\nold mode 100644\nnew mode 100755\n',
    'diff -ruN x/f y/f\n--- "x/f"\t2026-01-01 10:00:00\n+++ y/f\t1970-01-01 00:00:00\n@@ -1,3 +0,0 @@\n-a\n-b\n-c\n',
    BEGIN + "*** Move to: g\n@@ a\n@@ b\n-b\n+B\n\n c\n*** End of File" + END,
    "*** Begin Patch\n*** Add File: n\n+x\n\n+y\n*** Delete File: f\n*** Update File: f\n@@ a\n+z" + END,
]
_LINES = {line for patch in PATCHES for line in patch.splitlines(keepends=True)}
PIECES = sorted([*_LINES, "\\377", "@@", "+", " \n", "/dev/null"])
