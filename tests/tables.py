#!/usr/bin/env python3
"""Take tables through the command and out again, to exported C, PyTorch and the report.

    tables.py build/mlpc

Run it through `make parity`, which builds the Python package that it needs. It also needs a C
compiler, NumPy, Pillow, PyTorch and safetensors.
"""

import csv
import ctypes
import datetime
import gzip
import io
import math
import os
import random
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
from PIL import Image

MLPC = str(Path(sys.argv.pop(1)).resolve())
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
HOSTILE = ['*/ #error "x" /*', "back\\slash??/\\", "<script>é</script>", "%s\n%n"]
GAPS = ["NA", "<NA>", "\\N", "-999.0"]
HEADER = ["serial", HOSTILE[0], HOSTILE[1], "when", "same", "price", "tiny", "kind", "up", "far"]


def make_rows(count):
    rng = random.Random(0)
    for _ in range(count):
        a, b, word = rng.gauss(0, 1), rng.expovariate(1), rng.choice([*HOSTILE, "plain", ""])
        when = datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=rng.randrange(30000))
        price = 5e5 + 1e5 * (a + math.sin(b) + (word == "plain") + when.weekday() / 3)
        gap = rng.choice(GAPS) if rng.random() < 0.1 else b
        kind = HOSTILE[(a > 0) + 2 * (b > 1)]
        labels = ["yes" if a > 0 else "no", int(b > 1)]
        yield [1e12 + a, gap, word, when.isoformat(), 7, price, a * 1e-9, kind, *labels]


def parse(printed):
    return list(csv.reader(io.StringIO(printed)))[1:]


class Tables(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.work = Path(folder.name)

    def run_ok(self, *command, **options):
        done = subprocess.run(command, cwd=self.work, capture_output=True, text=True, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def write(self, name, rows):
        with open(self.work / name, "w", newline="") as file:
            csv.writer(file).writerows(rows)

    def exported_outputs(self, rows, count):
        self.run_ok(MLPC, "export", "run", "--c", "2 net.c")
        strict = "-std=c99 -pedantic -Wall -Wextra -Werror -O2 -shared -fPIC".split()
        self.run_ok(os.environ.get("CC", "cc"), *strict, "2 net.c", "-o", "net.so", "-lm")
        library = ctypes.CDLL(str(self.work / "net.so"))
        names = (ctypes.c_char_p * 5).in_dll(library, "model_2_net_input_names")
        self.assertEqual([name.decode() for name in names], HEADER[:5])
        for serial, gap, word, when, same, *_ in rows:
            since = datetime.datetime.fromisoformat(when) - datetime.datetime(1970, 1, 1)
            category = library.model_2_net_category(2, word.encode()) if word else math.nan
            gap = math.nan if gap in GAPS else gap
            inputs = (ctypes.c_double * 5)(
                serial, gap, category, since.total_seconds() / 86400, same
            )
            outputs = (ctypes.c_double * count)()
            library.model_2_net_predict(inputs, outputs)
            yield list(outputs)

    def check_ways_out(self, targets, flags, outputs, panels=2):
        rows = list(make_rows(900))
        self.write("train.csv", [HEADER, *rows[:800]])
        rows[-1][2] = "never seen"
        self.write("test.csv", [HEADER, *rows[800:]])
        ignored = [name for name in HEADER[5:] if name not in f"{targets} {flags}"]
        flags += f" --target {targets} --ignore {','.join(ignored)} --steps 100 --missing -999"
        self.run_ok(MLPC, "train", "train.csv", "--out", "run", *flags.split())
        printed = parse(self.run_ok(MLPC, "predict", "run", "test.csv"))
        script = EXAMPLES / "predict_torch.py"
        torch = parse(self.run_ok(sys.executable, script, "run/model.safetensors", "test.csv"))
        self.assertEqual([r[:-outputs] for r in torch], [r[:-outputs] for r in printed])
        expected = np.array([row[-outputs:] for row in printed], dtype=float)
        self.assertEqual(len(expected), 100)
        for got in ([r[-outputs:] for r in torch], self.exported_outputs(rows[800:], outputs)):
            error = np.abs(np.array(list(got), dtype=float) - expected).max(axis=0)
            np.testing.assert_array_less(error, 1e-5 * np.ptp(expected, axis=0))
        page = (self.work / "run/report.html").read_text()
        self.assertNotIn("<script", page)
        raced = "--folds" not in flags and "--fourier" not in flags
        self.assertEqual(page.count("<svg") + page.count("<table"), 3 + panels + raced)

    def test_a_classifier(self):
        self.check_ways_out("kind", "", 4, panels=4)

    def test_a_regression(self):
        self.check_ways_out("price,tiny", "--activation gelu-tanh", 2, panels=4)

    def test_quantiles(self):
        self.check_ways_out("price,tiny", "--quantiles 0.5,0.1,0.51 --activation silu", 6, panels=4)

    def test_weighted_counts(self):
        self.check_ways_out("far", "--loss poisson --weight price --activation tanh", 1)

    def test_folds_and_members(self):
        self.check_ways_out("price,tiny", "--folds 2 --members 2 --hidden 20", 2, panels=4)

    def test_several_labels(self):
        self.check_ways_out("up,far", "", 2)

    def test_fourier_features(self):
        self.check_ways_out("kind", "--fourier 3 --activation relu --hidden 33", 4, panels=4)

    def test_categories_as_pandas_writes_them(self):
        self.write("t.csv", [["doors", "y"], *([f"{2 + i % 3}.0", i % 3 / 7] for i in range(30))])
        self.run_ok(MLPC, "train", "t.csv", "--category", "doors", "--out", "run", "--steps", "1")
        self.run_ok(MLPC, "export", "run", "--c", "m.c")
        self.run_ok(os.environ.get("CC", "cc"), "-shared", "-fPIC", "m.c", "-o", "m.so", "-lm")
        category = ctypes.CDLL(str(self.work / "m.so")).m_category
        found = [category(0, text) for text in (b"3", b"3.0", b"30", b"3.5", b"")]
        self.assertEqual(found, [1, 1, -1, -1, -1])

    def test_a_sorted_gzipped_file_on_standard_input(self):
        names = ["setosa", "versicolor", "virginica"]
        lines = [f"{i // 30 + i * 7 % 10 / 20},{i % 4},{names[i // 30]}" for i in range(90)]
        (self.work / "data.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
        with open(self.work / "data.gz") as data:
            self.run_ok(MLPC, "train", "-", "--out", "run", stdin=data)
        printed = parse(self.run_ok(MLPC, "predict", "run", "-", input="0.2,1\n1.2,1\n2.2,1\n"))
        self.assertEqual([row[0] for row in printed], names)

    def test_a_smooth_function_in_an_array_is_fitted_closely(self):
        x = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
        y = np.sin(3 * x[:, 0]) * x[:, 1]
        np.save(self.work / "train.npy", np.c_[x, y][500:])
        np.save(self.work / "test.npy", x[:500])
        self.run_ok(MLPC, "train", "train.npy", "--out", "run")
        printed = np.array(parse(self.run_ok(MLPC, "predict", "run", "test.npy")), dtype=float)
        self.assertLess(np.std(printed[:, 0] - y[:500]), 0.01 * y.std())

    def test_fourier_features_sharpen_an_image(self):
        y, x = np.indices((32, 32))
        stripes = np.stack([(x // 2 + y // 4) % 2 * 255, x * 8, y % 3 * 100], axis=-1)
        Image.fromarray(stripes.astype(np.uint8)).save(self.work / "in.png")
        psnr = []
        for name, flags in (("sharp.png", []), ("blur.png", ["--fourier", "0"])):
            command = [sys.executable, EXAMPLES / "fit_image.py", "in.png", name, "--steps", "400"]
            printed = self.run_ok(*command, *flags, env={**os.environ, "MLPC": MLPC})
            psnr.append(float(printed.split()[-2]))
        self.assertGreater(psnr[0], psnr[1] + 10)


if __name__ == "__main__":
    unittest.main()
