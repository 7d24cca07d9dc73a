"""Programs that are hard on a witness work as they do without one: parallel builds, sanitizers and test suites."""

import platform

import pytest

from tests.support.files import put, tree
from tests.tools.changes.trees import exactly

pytestmark = [pytest.mark.slow, pytest.mark.needs("landlock", "bwrap", "gcc", "make", "node")]

WRITER = """
#include <pthread.h>
#include <stdio.h>
static void *work(void *number) {
    for (int turn = 0; turn < 100; turn++) {
        char name[40];
        snprintf(name, sizeof name, "out-%ld-%d", (long)number, turn % 5);
        FILE *file = fopen(name, "w");
        if (!file || fputs(name, file) < 0 || fclose(file)) return (void *)1;
    }
    return 0;
}
int main(void) {
    pthread_t threads[4];
    int failed = 0;
    for (long number = 0; number < 4; number++) pthread_create(&threads[number], 0, work, (void *)number);
    for (long number = 0; number < 4; number++) {
        void *result;
        pthread_join(threads[number], &result);
        failed |= result != 0;
    }
    return failed;
}
"""
NODE_TEST = """
const fs = require("fs"), { test } = require("node:test"), { execFile } = require("child_process");
test("writes", async () => {
  const children = Array.from({ length: 20 }, () => new Promise(done => execFile("true", done)));
  await Promise.all(Array.from({ length: 100 }, (_, n) => fs.promises.writeFile(`out-${process.pid}-${n}`, "x")));
  await Promise.all(children);
});
"""
PYTHON_TEST = """
import asyncio, multiprocessing, pathlib, unittest

def write(number):
    pathlib.Path(f"out-{number}").write_text("x")

class Test(unittest.IsolatedAsyncioTestCase):
    async def test_beside_children(self):
        children = [await asyncio.create_subprocess_exec("sleep", f"0.0{n}") for n in range(30)]
        for number in range(1000):
            write(number % 50)
        await asyncio.gather(*(child.wait() for child in children))

    def test_in_a_pool(self):
        with multiprocessing.Pool(4) as pool:
            pool.map(write, range(200))
"""


def run_and_undo(sh, line):
    before, reply = exactly(sh.folder), sh(line)
    while "exit_code" not in reply:
        reply = sh.go_on(reply)
    assert reply["exit_code"] == 0, reply
    sh.undo(reply)
    assert {name: found for name, found in exactly(sh.folder).items() if "__pycache__" not in name} == before


def test_a_parallel_build(sh):
    for number in range(40):
        put(sh.folder / f"part{number}.c", f"int part{number}(void) {{ return {number}; }}\n")
    put(sh.folder / "main.c", "int main(void) { return 0; }\n")
    rules = (
        "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n%.o: %.c\n\t$(CC) -MD -c $< && echo > $*.done\n"
    )
    put(sh.folder / "Makefile", rules)
    run_and_undo(sh, "make -s -j16 CC=gcc && ./app")


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_a_program_under_a_sanitizer(sh, sanitizer):
    put(sh.folder / "writer.c", WRITER)
    run_and_undo(sh, f"gcc -fsanitize={sanitizer} -pthread writer.c -o writer && setarch -R ./writer")


def test_nodes_test_runner_with_io_uring_asked_for(sh):
    for number in range(4):
        put(sh.folder / f"{number}.test.js", NODE_TEST)
    run_and_undo(sh, "UV_USE_IO_URING=1 node --test")


def test_pythons_test_runner_with_children_that_end_meanwhile(sh):
    put(sh.folder / "test_it.py", PYTHON_TEST)
    run_and_undo(sh, "python3 -m unittest")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Only there do programs for i386 run.")
def test_a_call_by_the_numbers_of_i386(sh):
    put(sh.folder / "thesis", "chapters")
    unlink_and_exit = r"mov $10,%eax; mov $name,%ebx; int $0x80; mov $1,%eax; xor %ebx,%ebx; int $0x80"
    put(sh.folder / "remove.s", f'.globl _start\n_start: {unlink_and_exit}\nname: .asciz "thesis"\n')
    sh.undo(sh("gcc -m32 -nostdlib -static remove.s -o /tmp/remove && /tmp/remove"))
    assert tree(sh.folder)["thesis"] == b"chapters"
