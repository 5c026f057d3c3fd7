"""A feeder's files are data, however their owner wrote them."""

import os
from pathlib import Path

import numpy as np
import pytest
from feeders import Driven, ieee
from hypothesis import given
from hypothesis import strategies as st

from gridsentry.base.errors import InputError
from gridsentry.controllers.engines.opendss import library
from gridsentry.controllers.engines.opendss.engine import OpenDssEngine
from gridsentry.controllers.engines.opendss.script import read_script
from gridsentry.controllers.engines.opendss.syntax import parameters

HEAD = "New Circuit.c basekv=12.47 bus1=s\nNew Line.l bus1=s bus2=b length=2 units=km\n"
LOAD = "New Load.x bus1=b kv=12.47 kw=500 kvar=100\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "My Feeder"


def saved(folder, files):
    """The first file is the master."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / next(iter(files))


def readings(folder, files):
    return Driven(OpenDssEngine(saved(folder, files))).step()


WRITTEN = {
    "abbreviated": {"m.dss": HEAD + "ne obj=LOAD.X bus=B kv=12.47 KW=1 kvar=1\ned load.x kw=500 kva=1 kvar=100\ncalcv"},
    "without names": {"m.dss": HEAD + "new load.x 3, b, 12.47, 500 kvar = 100"},
    "continued": {
        "m.dss": HEAD + "New Load.x bus1=b\n! note\n\n~ kv=12.47\nShow Taps\nmore kw=500\nm kvar=9\n~kvar=100"
    },
    "by property": {"m.dss": HEAD + "new load.x bus1=b kv=12.47\nline.l.length=2\nLoad.X.kW=(250 2 *)\nkvar=100"},
    "selected": {"m.dss": HEAD + "new load.x bus1=b kv=12.47\nedit line.l\nselect load.x\n~ kw=500 kvar=100"},
    "in a batch": {"m.dss": HEAD + "new load.x bus1=b kv=12.47\nbatchedit load..* kw=500 kvar=100"},
    "twice": {"m.dss": HEAD + "new load.x bus1=b kw=7\n" + LOAD},
    "comments": {
        "m.dss": f"/* DOScmd a\nDOScmd b\n*/\n{HEAD}// DOScmd c\n{LOAD[:-1]}! kw=1\n~ kvar=100// kvar=2\n/* x */"
    },
    "variables": {
        "m.dss": HEAD + "var @P=(1000 2 /) @at=b @f=L\nredirect @f.dss\n~ kw=@p kvar=100 bus1=@at.1.2.3",
        "l.dss": LOAD,
    },
    "from Windows": {
        "m.dss": b"! Stra\xdfe\r\n" + (HEAD + LOAD).replace("\n", "\r\n").replace(" ", "\t").encode() + b"\x1a"
    },
    "marked": {"m.dss": "\ufeff" + HEAD + LOAD},
    "other case": {"m.dss": HEAD + r"REDIR .\DATA\Loads.DSS", "Data/loads.dss": LOAD},
    "no suffix": {"m.dss": HEAD + "redirect file=[all loads]", "All Loads.dss": LOAD},
    "owner's drive": {
        "m.dss": HEAD + r'redirect "C:\Users\A B\My Feeder\data\l.dss"',
        "data/l.dss": LOAD,
        "l.dss": "x",
    },
    "owner's tree": {"a/b/m.dss": HEAD + r'redirect "D:\My Feeder\l.dss"', "l.dss": LOAD},
    "redirect returns": {"m.dss": "redirect a/h.dss\nredirect l.dss", "a/h.dss": HEAD, "l.dss": LOAD, "a/l.dss": "x"},
    "compile stays": {"m.dss": "Compile (a/h.dss)\nredirect l.dss", "a/h.dss": HEAD, "a/l.dss": LOAD, "l.dss": "x"},
    "folders": {"m.dss": HEAD + "set datapath=C:\\Out\ncd a\nredirect l.dss", "a/l.dss": LOAD},
    "cleared": {"m.dss": HEAD + "new load.y bus1=b\nclear\n" + HEAD + LOAD},
    "own studies": {"m.dss": HEAD + LOAD + "set mode=yearly number=99999999\nsolve\nsolve mode=faultstudy"},
    "data files": {
        "m.dss": f"{HEAD}{LOAD}new loadshape.a 2 1 mult=(File=Data\\Day.CSV, col=2)\n"
        "new loadshape.b 2 csv=DATA/day.csv\nbuscoords XY.dat\nbuscoords lost.dat",
        "data/day.csv": "1,2\n3,4\n",
        "xy.dat": "b, 1, 2\n",
    },
    "reports": {
        "m.dss": f"{HEAD}{LOAD}new energymeter.m line.l 1 action=save\nnew monitor.m line.l 1\n~ act=save\n"
        "new loadshape.a 2 1 [1 2] action=dblsave\n~ act=sng\nnew generator.g bus1=b kw=0 kvar=0 debug=yes enabled=no\n"
        "set editor=nothing tracecontrol=yes demand=true recorder=yes querylog=yes log=yes showexport=yes\n"
        "solve overloadreport=yes\nsa circuit dir=out\nSHOW voltages\nexp voltages out.csv\nplot profile\ndump\n"
        "fileedit m.dss\nalignfile m.dss\ndistribute kw=1\n? load.x.kw\ncvrtloadshapes\nvisualize powers line.l\nquit"
    },
}


@pytest.mark.parametrize("style", WRITTEN)
def test_a_feeder_reads_the_same_however_it_is_written_and_nothing_is_written(style, folder):
    saved(folder, WRITTEN[style])
    before = set(folder.parent.rglob("*")), Path.cwd()
    values = readings(folder, WRITTEN[style])
    assert (set(folder.parent.rglob("*")), Path.cwd()) == before
    plain = readings(folder, {"plain.dss": HEAD + LOAD})
    assert np.allclose(values[plain.index], plain, atol=1e-5)


REFUSED = {
    "DOScmd echo": "run a program",
    "  dos echo": "run a program",
    '"DOSCMD" echo': "run a program",
    "var @c=doscmd\n@c echo": "run a program",
    "new generator.g bus1=b UserModel=none.dll": "load a library",
    "new generator.g bus1=b\n~ userm=none.dll": "load a library",
    "new generator.g bus1=b\nshow taps\nMORE shaftm = 'none.dll'": "load a library",
    "new generator.g bus1=b D=1 none.dll": "load a library",
    "new storage.s bus1=b\nStorage.s.DynaDLL=none.dll": "load a library",
    "new pvsystem.p bus1=b\nedit line.l\nset object=pvsystem.p\nuser=none.dll": "load a library",
    "batchedit capcontrol..* usermodel=none.dll": "load a library",
    "redirect m.dss": "never end",
    "redirect lost.dss": "no file lost.dss",
    "new loadshape.a mult=(file=lost.csv)": "no file lost.csv",
    "new lien.x": "Did you mean 'line'",
    "new line.x lenght=3": "Did you mean 'length'",
    "nwe line.x": "Unknown command",
    "new line.x bus1=b bus2=c linecode=lost": "OpenDSS says.*lost",
    "makeposseq": "positive-sequence",
}


@pytest.mark.parametrize("lines", REFUSED)
def test_a_refusal_names_the_file_the_line_and_the_cause(lines, folder):
    with pytest.raises(InputError, match=rf"inner.dss, line {lines.count(chr(10)) + 1}: .*{REFUSED[lines]}"):
        readings(folder, {"m.dss": HEAD + "redirect inner.dss", "inner.dss": lines})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.dss": LOAD}, "leaves no circuit"),
        ({"m.dss": HEAD.encode("utf-16")}, "Save it as UTF-8"),
        ({"m.dss": HEAD + "redirect L.DSS", "l.dss": LOAD, "L.dss": LOAD}, "may be 'L.dss' or 'l.dss'"),
        ({f"{n}.dss": f"redirect {n + 1}.dss\n" for n in range(60)}, "Too many scripts within each other"),
    ],
)
def test_files_that_are_no_feeder_are_refused(files, message, folder):
    with pytest.raises(InputError, match=message):
        readings(folder, files)


def test_a_script_lists_every_file_that_it_reads(folder):
    script = read_script(saved(folder, WRITTEN["data files"]))
    assert [os.path.relpath(path, folder) for path in (*script.files, *script.data)] == list(WRITTEN["data files"])


def test_one_feeder_leaves_nothing_to_the_next(folder):
    assert OpenDssEngine(saved(folder, {"a.dss": "set defaultbasefreq=50\nclear\n" + HEAD})).grid["f_hz"] == 50
    assert OpenDssEngine(saved(folder, {"b.dss": HEAD})).grid["f_hz"] == 60


def test_names_that_no_channel_could_hold_are_respelt(folder):
    values = readings(
        folder, {"m.dss": HEAD + 'new "load.a.b c" bus1=b kv=12.47 kw=5\nnew load.a|b+c bus1=b kv=12.47 kw=7'}
    )
    assert values[["load.a_b_c.p_mw", "load.a_b_c_.p_mw"]].tolist() == pytest.approx([0.005, 0.007])


def test_the_run_file_of_ieee_123_ends_with_the_published_taps():
    values = Driven(OpenDssEngine(ieee(123).with_name("Run_IEEE123Bus.DSS"))).step()
    assert values.filter(like="tap_pos").sort_index().tolist() == [7, -1, 0, -1, 8, 1, 5]


@given(st.lists(st.sampled_from([*"ab1. \t,=!/\"'()[]{}", "kw", " x=", "//"]), max_size=12).map("".join))
def test_a_line_is_split_as_opendss_splits_it(line):
    parser, theirs = library._dictionary().Parser, []
    parser.CmdString = line
    while (name := parser.NextParam, value := parser.StrValue)[1]:
        theirs.append((name, value))
    assert [(name, value.text) for name, value in parameters(line)] == theirs
