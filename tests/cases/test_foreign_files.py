import bz2
import gzip
import importlib.resources
import lzma
import pickle
import re
import sqlite3
import struct
import tarfile
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy.io import netcdf_file, savemat

from gridsentry.base.errors import InputError
from gridsentry.cases.foreign_files import FORMATS, refuse_foreign
from gridsentry.cases.grids import load_grid

CSV = b"time,a\n0,1.5\n1,2.5\n"
COMTRADE = b"Bay,1,1999\r\n3,2A,1D\r\n1,UA,A,Bay,V,0.1,0,0,-32767,32767,1,1,P\r\n"
CIM = b'\xef\xbb\xbf<?xml version="1.0"?>\n<rdf:RDF xmlns:cim="http://iec.ch/TC57/2013/CIM-schema-cim16#">'


def zipped(name):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, CSV)

    return write


def write_tar(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("create table readings (a)")


FILES = [
    ("a.pcap", struct.pack("<IHH", 0xA1B2C3D4, 2, 4), "network capture.*tshark"),
    ("a.cap", struct.pack("<III", 0x0A0D0D0A, 28, 0x1A2B3C4D), "network capture"),
    ("a.txt", COMTRADE, "COMTRADE.*named .cfg"),
    ("a.mat", b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(512) + b"\x89HDF\r\n", "version 7.3.*savecase"),
    ("a.bin", b"\x89HDF\r\n\x1a\n", "HDF5"),
    ("a.cdf", lambda path: netcdf_file(path, "w").close(), "NetCDF"),
    ("a.npy", lambda path: np.save(path, [1.0]), "NumPy"),
    ("a.npz", lambda path: np.savez(path, a=[1.0]), "NumPy"),
    ("a.arrow", lambda path: pd.DataFrame({"a": [1.0]}).to_feather(path), "Feather"),
    ("a.db", write_sqlite, "SQLite"),
    ("a.json", pickle.dumps({}), "Pickles are never loaded"),
    ("a.p", pickle.dumps({}, 0), "Pickles are never loaded"),
    ("a_EQ.xml", CIM, "CGMES.*from_cim"),
    ("a.zip", zipped("20210325T1530Z_1D_BE_EQ_001.xml"), "CGMES"),
    ("a.xml", b'<?xml version="1.0"?><network xmlns="http://www.powsybl.org/schema/iidm/1_8">', "PowSyBl"),
    ("a.raw", b"0,   100.00, 33, 0, 0, 60.00     / PSS(R)E-33.0    MON, JAN 01\n", "PSS/E RAW.*psse2mpc"),
    ("a.RAW", b"@!IC,SBASE,REV,XFRRAT,NXFRAT,BASFRQ\n0, 100.0, 35\n", "PSS/E RAW"),
    ("b.raw", b"0 100.0\r\ntitle\r\n\r\n   1,'BUS 1   ', 138.0,3\r\n", "PSS/E RAW"),
    ("a.pfd", b"\x00\x01", "PowerFactory.*from_pfd"),
    ("a.txt", b"* export\n$$General;ID(a:40);Descr(a:40)\n", "PowerFactory"),
    ("b.txt", b" 08/19/93 UW ARCHIVE  100.0\r\nBUS DATA FOLLOWS   14 ITEMS\r\n", "Common Data Format"),
    ("c.txt", b"% a case\nfunction mpc = case9\n", "MATPOWER case.*named .m"),
    ("a.uct", b"##C 2007.05.01\n", "UCTE"),
    ("Master.DSS", b"Clear\n", "OpenDSS"),
    ("a.py", b'def case9():\n    ppc = {"version": "2"}\n', "PYPOWER"),
    ("b.json", b'{"version": "1.0", "type": "input", "is_batch": false, "data": {}}', "power-grid-model"),
    ("b.zip", zipped("FREQ.xml"), "Unpack"),
    ("a.csv.gz", gzip.compress(CSV), "Unpack"),
    ("a.csv.bz2", bz2.compress(CSV), "Unpack"),
    ("a.csv.xz", lzma.compress(CSV), "Unpack"),
    ("a.tar", write_tar, "Unpack"),
    ("a.m", b"\n<!DOCTYPE html>\n<html>", "HTML"),
]


@pytest.mark.parametrize(("name", "content", "message"), FILES, ids=[name for name, *_ in FILES])
@pytest.mark.parametrize("read", [refuse_foreign, load_grid])
def test_a_foreign_format_is_named(tmp_path, read, name, content, message):
    path = tmp_path / name
    content(path) if callable(content) else path.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(path)


def test_a_matlab_file_is_no_table(tmp_path):
    savemat(tmp_path / "a.mat", {"a": [1.0]})
    with pytest.raises(InputError, match=r"MATLAB file.*writetable"):
        refuse_foreign(tmp_path / "a.mat")


def test_samples_are_comtrade_only_beside_a_configuration(tmp_path):
    (tmp_path / "a.dat").write_bytes(b"1,0,12,13,0\n2,1000,14,15,0\n")
    refuse_foreign(tmp_path / "a.dat")
    (tmp_path / "a.cfg").write_bytes(COMTRADE)
    with pytest.raises(InputError, match="COMTRADE"):
        refuse_foreign(tmp_path / "a.dat")


@pytest.mark.parametrize("suffix", [".csv", ".txt", ".raw", ".dat", ".cfg", ""])
@pytest.mark.parametrize(
    "title", ["", "Exported from MATLAB / PSS/E 33\n", "MDF,CDF,TDSm\n", "0,100.0\n1,99.0\n2,98\n"]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_table_passes_whatever_its_name(tmp_path, suffix, title, encoding):
    (tmp_path / f"a{suffix}").write_text(title + CSV.decode(), encoding)
    assert refuse_foreign(tmp_path / f"a{suffix}") is None


def test_workbooks_and_parquet_pass(tmp_path):
    zipped("[Content_Types].xml")(tmp_path / "a.xlsx")
    pd.DataFrame({"a": [1.0]}).to_parquet(tmp_path / "a.parquet")
    assert [refuse_foreign(path) for path in tmp_path.iterdir()] == [None, None]
    with pytest.raises(InputError, match="from_excel"):
        load_grid(tmp_path / "a.xlsx")


def test_the_converters_that_we_name_exist():
    named = {name for one in FORMATS for name in re.findall(r"pandapower\.converter[\w.]*\w", one.remedy)}
    root = importlib.resources.files("pandapower")
    assert len(named) > 4
    for name in named:
        _, _, package, *_, function = name.split(".")
        sources = (root / "converter" / package).rglob("*.py")
        assert any(f"def {function}(" in source.read_text("utf-8") for source in sources), name
