"""A small profile, and what writes variants of it."""

import csv
import io
import re

import pytest

import npuplan

COLUMNS = (
    "Name,Type,Accelerator Core,Duration(us),Block Dim,Input Shapes,Input Data Types,Input Formats,"
    "Output Shapes,Output Data Types,Output Formats,aiv_time(us),aiv_total_cycles,aiv_vec_time(us),aiv_mte2_time(us)"
)
HEADER = COLUMNS.split(",")


def needs(*entry_points):
    present = all(map(npuplan.default_registry().has, entry_points))
    return pytest.mark.skipif(not present, reason=f"needs {', '.join(entry_points)}")


planning = needs("arch.2201", "arch.3510", "op.Add")


def row(op, time, shape="4096,1024", core="AI_VECTOR_CORE", blocks=48, clock=1800, vec=0.1, mte2=0.9, out=None):
    tensors = [f'"{shape};{shape}"', "DT_BF16;DT_BF16", "ND;NCHW", f'"{out or shape}"', "DT_BF16", "ND"]
    counters = [f"{time:.3f}", str(round(time * blocks * clock)), f"{time * vec:.3f}", f"{time * mte2:.3f}"]
    return [f"{op}_1", op, core, f"{time:.3f}", str(blocks), *tensors, *counters]


# More calls than are sampled, so that both the careful and the quick path read some.
ROWS = [
    *(row("Add", 20.5 + i) for i in range(12)),
    row("Add", 3.25, "128", blocks=1),
    *[row("Mystery", 1892.92)] * 10,
    row("Cast", 100, core="AI_CPU", blocks=1),
    row("Dropout", 50, core="DSA_SQE", blocks=1),
    ["hcom_allReduce__0", "hcom_allReduce_", "HCCL", "7000.5", "0", *["N/A"] * 10],
]
TOTAL = 312 + 3.25 + 18929.2 + 100 + 50 + 7000.5
TABLE = 'soc,op,inputs,attrs,cache,duration_us\nAscend910B2,Softmax,float16:8x16,"{""axis"":0}",,4.5\n'


def text(rows=ROWS, header=HEADER, number=str, **dialect):
    out = io.StringIO()
    body = ([number(cell) if re.fullmatch(r"\d+\.\d+", cell) else cell for cell in each] for each in rows)
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *body])
    return out.getvalue()


def save(folder, content=None, name="kernel_details.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    content = text() if content is None else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def comma(cell):
    return cell.replace(".", ",")
