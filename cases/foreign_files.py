"""Files that are neither a table nor a grid that we read: their format's name, and a way to convert them."""

import re
from pathlib import Path
from typing import NamedTuple

from gridsentry.base.errors import InputError

_HEAD_BYTES = 4096
# These are ZIP archives too.
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAVE_TABLE = "and save the readings as CSV or Parquet."
_SAVE_NET = "and save the net with pandapower.to_json."
_CHECK_NET = f"{_SAVE_NET} Compare its power flow with the original's, since converters can be silently wrong."
_VIA_PSSE = "Export it as PSS/E RAW, and convert that in MATPOWER with psse2mpc('grid.raw', 'grid.m')."


class Format(NamedTuple):
    """`start` matches a file's first bytes, and never a table's. `suffixes` are those that no table is given.

    With its `grid_suffix`, such a file is read as a grid.
    """

    name: str
    start: bytes | None
    suffixes: str
    remedy: str
    grid_suffix: str | None = None


_COMTRADE = Format(
    "a COMTRADE record",
    rb"(?i)--- file type: CFG|[^\n]*[\r\n] *\d+ *, *\d+ *A *, *\d+ *D[\s,]",
    ".cff",
    "It is read as a recording, from its file named .cfg or .cff. Name that file alone.",
)
# Where several match, the first counts.
FORMATS = (
    Format(
        "a MATLAB file of version 7.3",
        rb"MATLAB 7\.3 MAT-file",
        "",
        "In MATLAB, write readings as CSV with writetable or writematrix, and a MATPOWER case with savecase.",
    ),
    Format(
        "a MATLAB file",
        rb"MATLAB 5\.0 MAT-file",
        ".mat",
        "Write its readings as CSV, with MATLAB's writetable or writematrix, or with scipy.io.loadmat and pandas. "
        "A MATPOWER case is read as a grid, from a file named .mat.",
        ".mat",
    ),
    Format(
        "a network capture (pcap)",
        rb"\xd4\xc3\xb2\xa1|\xa1\xb2\xc3\xd4|\x4d\x3c\xb2\xa1|\xa1\xb2\x3c\x4d|"
        rb"\n\r\r\n....(\x4d\x3c\x2b\x1a|\x1a\x2b\x3c\x4d)",
        ".pcap .pcapng",
        "Decode its readings to CSV with Wireshark: tshark -r FILE -T fields -E header=y -e frame.time_epoch -e FIELD.",
    ),
    _COMTRADE,
    Format("a PQDIF record", None, ".pqd .pqdif", "Export its trends as CSV from the meter's software."),
    Format("a NetCDF file", rb"CDF[\x01\x02\x05]", ".nc .nc4", f"Load it with xarray.open_dataset, {_SAVE_TABLE}"),
    Format(
        "an HDF5 file", rb"\x89HDF\r\n", ".h5 .hdf5 .hdf", f"Load it with pandas.read_hdf or with h5py, {_SAVE_TABLE}"
    ),
    Format("a LabVIEW TDMS file", rb"TDSm.\x00", ".tdms", f"Load it with the npTDMS package, {_SAVE_TABLE}"),
    Format("an ASAM MDF file", rb"MDF {5}\d\.\d", ".mf4", f"Load it with the asammdf package, {_SAVE_TABLE}"),
    Format("a Campbell Scientific binary table", rb'"TOB[123]",', "", "Convert it to TOA5 or CSV with CardConvert."),
    Format("an openHistorian archive", None, ".d2", "Export its points as CSV from the openHistorian."),
    Format("a PSCAD output file", None, ".psout", f"Load it with the mhi.psout package, {_SAVE_TABLE}"),
    Format("an ATP or EMTP plot file", None, ".pl4", "Export its curves as CSV from PlotXY or GTPPLOT."),
    Format("an Access database", rb"....Standard (Jet|ACE) DB", "", "Export the table of readings as CSV or Excel."),
    Format("a NumPy file", rb"\x93NUMPY", ".npy .npz", f"Load it with numpy.load, {_SAVE_TABLE}"),
    Format("a Feather (Arrow) file", rb"ARROW1\x00", ".feather", f"Load it with pandas.read_feather, {_SAVE_TABLE}"),
    Format(
        "an SQLite database",
        rb"SQLite format 3\x00",
        "",
        f"Query it with pandas.read_sql, {_SAVE_TABLE} Load a grid with pandapower.from_sqlite, {_SAVE_NET}",
    ),
    Format(
        "a Python pickle",
        rb"\x80[\x02-\x05]",
        ".p .pkl .pickle",
        "Pickles are never loaded, since they can run code. If you trust it, load it yourself, and save a table "
        "as CSV or Parquet, or a net with pandapower.to_json.",
    ),
    Format(
        "a CIM (CGMES) grid model",
        rb"\s*<.*iec\.ch/TC57/|PK\x03\x04.{26}[^\x00]{0,200}?(?<![A-Za-z])(EQ|SSH|TP|SV)(?![A-Za-z])[\w-]*\.(xml|zip)",
        "",
        f"Load all its profiles with from_cim of pandapower.converter.cim.cim2pp.from_cim, {_CHECK_NET}",
    ),
    Format(
        "a PowSyBl (IIDM) grid model",
        rb"\s*<.*/schema/iidm/",
        ".xiidm .iidm",
        f"Load it with from_pypowsybl of pandapower.converter.pypowsybl.from_pypowsybl, {_CHECK_NET}",
    ),
    Format(
        "a PSS/E RAW case",
        rb"@!IC, *SBASE| *[01] *, *[\d.]+[^\n]*/ *PSS|.*\n *0 */ *(?i:end of (system-wide|bus) data)|"
        # Or the case's numbers, two lines of title, and a bus with its name in quotes.
        rb" *[01] *,? *\d+\.\d[^\n]*\n[^\n']*\n[^\n']*\n *\d+ *, *'[^'\n]*' *, *\d",
        "",
        "Convert it in MATPOWER with psse2mpc('grid.raw', 'grid.m'), and compare the two power flows.",
    ),
    Format("a PSS/E channel file", rb"FuP_pHySPCD%", ".outx", f"Load it with PSS/E's dyntools, {_SAVE_TABLE}"),
    Format("a saved case of PSS/E or PSLF", rb"FuP_pHyS", ".sav .rawx", _VIA_PSSE),
    Format(
        "a PowerFactory project or export",
        rb".*^\$\$General;",
        ".pfd .dz .dgs",
        f"Open it in PowerFactory, export it with pandapower.converter.powerfactory.from_pfd, {_CHECK_NET}",
    ),
    Format("a PowerWorld case", None, ".pwb", _VIA_PSSE),
    Format("a PSLF case", None, ".epc", _VIA_PSSE),
    Format("a PSS SINCAL project", None, ".sin", _VIA_PSSE),
    Format(
        "a UCTE-DEF grid model",
        rb"##C \d{4}\.\d\d\.\d\d",
        ".uct .ucte",
        f"Load it with pandapower.converter.ucte.from_ucte, {_CHECK_NET}",
    ),
    Format(
        "a case in the IEEE Common Data Format",
        rb"[^\n]*\nBUS DATA FOLLOWS",
        "",
        "Convert it in MATPOWER with cdf2mpc('grid.cdf', 'grid.m').",
    ),
    Format(
        "an OpenDSS script",
        None,
        ".dss",
        "It holds no readings. Name it as a scenario's `grid`.",
    ),
    Format("a GridLAB-D model", None, ".glm", f"Rebuild it with pandapower's create functions, {_SAVE_NET}"),
    Format(
        "a PYPOWER case",
        rb".*^ +ppc *= *\{ *[\"']version",
        "",
        f"Code is never run. If you trust it, pass its case to pandapower.converter.pypower.from_ppc, {_SAVE_NET}",
    ),
    Format(
        "a power-grid-model data set",
        rb"\s*\{.*\"is_batch\"\s*:",
        "",
        f"Rebuild its grid with pandapower's create functions, {_SAVE_NET}",
    ),
    Format("a MATPOWER case", rb"(.*\n)?function +mpc *=", "", "It is read as a grid, from a file named .m.", ".m"),
    Format(
        "a pandapower net",
        rb"\s*\{\s*\"_module\": \"pandapower",
        "",
        "It is read as a grid, from a file named .json.",
        ".json",
    ),
    Format(
        "a JSON document",
        rb"\s*(\[\s*)?\{\s*\"[^\n\"]*\"\s*:",
        "",
        f"Load it with pandas.read_json (lines=True if each line is a record), {_SAVE_TABLE}",
        ".json",
    ),
    Format(
        "a compressed file or an archive",
        rb"PK\x03\x04|\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|"
        rb".{257}ustar(\x00|  \x00)",
        "",
        "Unpack it, and name the file inside. A workbook needs its own ending, such as .xlsx.",
    ),
    Format("a PDF document", rb"%PDF-\d", "", "Export the data from their source, as CSV."),
    Format("an XML or HTML document", rb"\s*<(\?xml|(?i:!doctype html|html))", "", "Export its data as CSV."),
)


def refuse_foreign(path: Path, *, as_grid: bool = False) -> None:
    """Raise an `InputError` if the file is in one of `FORMATS`. A table of text, Parquet or Excel passes."""
    found = None if path.suffix.lower() in _WORKBOOKS else _format_of(path)
    if found and not (as_grid and path.suffix.lower() == found.grid_suffix):
        raise InputError(f"Cannot read {path}: it is {found.name}. {found.remedy}")


def is_comtrade(path: Path) -> bool:
    """Whether it is the file that opens a record."""
    return path.suffix.lower() in (".cfg", ".cff") and _format_of(path) is _COMTRADE


def _format_of(path: Path) -> Format | None:
    suffix, head = path.suffix.lower(), _head(path)
    # A record's samples have no header: only the configuration beside them says what they are.
    if suffix == ".dat" and any(_starts_as(_COMTRADE, _head(path.with_suffix(end))) for end in (".cfg", ".CFG")):
        return _COMTRADE
    return next((one for one in FORMATS if suffix in one.suffixes.split() or _starts_as(one, head)), None)


def _starts_as(kind: Format, head: bytes) -> bool:
    return kind.start is not None and re.match(kind.start, head, re.DOTALL | re.MULTILINE) is not None


def _head(path: Path) -> bytes:
    """Nothing if the file cannot be opened, which its reader will explain."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError:
        return b""
