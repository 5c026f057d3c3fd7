import contextlib
import datetime
import io
import itertools

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridsentry.base.errors import InputError
from gridsentry.cases.tables import TableOptions, cells, delimited, read_table

ROWS = 300
RANDOM = np.random.default_rng(0)
TIME = pd.Series(pd.date_range("2024-01-30 22:00", periods=ROWS, freq="15min"), name="time")
VALUES = pd.DataFrame(
    {"bus.0.vm_pu": RANDOM.normal(1, 0.01, ROWS).round(4), "Last Süd": RANDOM.normal(0, 2000, ROWS).round(1)}
)
VALUES.iloc[[5, 280], 1] = np.nan
CLEAN = pd.concat([TIME, VALUES], axis=1)
PERIODS_DAY = (TIME - pd.Timedelta("15min")).dt.date
TEXT = CLEAN.to_csv(index=False)
HEADER, _, BODY = TEXT.partition("\n")


@pytest.fixture
def read(tmp_path):
    def read_text(text, ignore=(), **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", TableOptions(**options), ignore=ignore)

    return read_text


def assert_clean(table):
    pd.testing.assert_frame_equal(table.values, VALUES)
    assert table.time.tolist() == TIME.tolist()


def csv(table=CLEAN, **how):
    return table.to_csv(index=False, **how)


def grouped(group, mark):
    return CLEAN.assign(**{"Last Süd": [f"{x:,.1f}".translate({44: group, 46: mark}) for x in VALUES["Last Süd"]]})


SAVED_AS = {
    "clean": TEXT,
    "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old Mac": TEXT.replace("\n", "\r"),
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "thousands points": csv(grouped(".", ","), sep=";", decimal=","),
    "thousands commas": csv(grouped(",", ".")),
    "thousands spaces": csv(grouped("\u00a0", ","), sep=";", decimal=","),
    "typographic minus": TEXT.replace(",-", ",−"),
    "quotes": csv(quoting=1),
    "spaces": TEXT.replace(",", " , "),
    "titles": 'sep=,\nExport "West", 2024\n\nStation,North\nRows,300\n\n' + TEXT,
    "padded titles": "Export,,\nDate,2024-03-01,\n,,\n" + TEXT,
    "group names": ",Voltage,Power\n" + TEXT,
    "units": f"{HEADER}\n,pu,[MW]\n{BODY}",
    "empty rows": TEXT.replace("\n2024-02-01 00:00", "\n\n,,\n  \n2024-02-01 00:00") + ",,\n\n",
    "totals": TEXT + "Total,300.1,17\n",
    "footer": TEXT + "\nExported by EMS 4.2\n",
    "header again": TEXT.replace("\n2024-01-31 00:00", f"\n{HEADER}\n2024-01-31 00:00"),
    "short rows": TEXT.replace(",\n", "\n"),
    "trailing separator": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "#N/A": csv(na_rep="#N/A"),
    "#DIV/0!": csv(na_rep="#DIV/0!"),
    "other words": csv(na_rep="I/O Timeout"),
    "infinity": csv(na_rep="inf"),
    "newest first": csv(CLEAN[::-1]),
    "shuffled": csv(CLEAN.sample(frac=1, random_state=1)),
    "row numbers": CLEAN.to_csv(),
    "time last": csv(CLEAN[[*VALUES, "time"]]),
    "labels": csv(CLEAN.assign(station="Bay 7", ok=True, step=range(ROWS), empty=np.nan)),
    "date and time apart": csv(VALUES.assign(Date=TIME.dt.strftime("%d.%m.%Y"), Time=TIME.dt.time)),
    "year to minute": csv(
        VALUES.assign(**{p: getattr(TIME.dt, p) for p in ("year", "month", "day", "hour", "minute")})
    ),
    "date and hhmm": csv(VALUES.assign(Date=TIME.dt.date, Time=TIME.dt.strftime("%H%M"))),
    "date, hour and minute": csv(VALUES.assign(Date=TIME.dt.date, Hour=TIME.dt.hour, Minute=TIME.dt.minute)),
    "date and share of a day": csv(VALUES.assign(Date=TIME.dt.date, Time=(TIME.dt.hour + TIME.dt.minute / 60) / 24)),
    "24:00": csv(VALUES.assign(Date=PERIODS_DAY, Time=TIME.dt.strftime("%H:%M").replace("00:00", "24:00"))),
    "00:00 ends the day": csv(VALUES.assign(Date=PERIODS_DAY, Time=TIME.dt.time)),
    "no last line end": TEXT.rstrip(),
    "spreadsheet days": csv(CLEAN.assign(time=(TIME.astype("int64") / 86400e9 + 25569).round(5))),
    **{f"epoch 1e{n}": csv(CLEAN.assign(time=TIME.astype("int64") // 10**n)) for n in (0, 3, 6, 9)},
    **{
        spelling: csv(date_format=spelling)
        for spelling in (
            "%Y-%m-%dT%H:%M",
            "%Y/%m/%d %H:%M:%S.%f",
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M:%S %p",
            "%d.%m.%y, %H:%M",
            "%d-%b-%Y %H:%M:%S",
            "%B %d, %Y %H:%M",
            "%a %b %d %H:%M:%S %Y",
            "%d.%m.%Y %H:%M CET",
            "%Y%m%d%H%M",
            "%Y-%m-%d_%H-%M-%S",
            "%d.%m.%Y %H.%M",
            "%Y%m%dT%H%M%S",
            "%d %m %Y %H:%M",
            "%Y %m %d %H %M %S",
            "%d/%m/%Y %H%M",
            "%d/%m/%Y %Hh%M",
            "%d/%b/%Y %H.%M.%S",
            "%b-%d-%Y %H:%M",
        )
    },
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_clean_result(read, form):
    assert_clean(read(SAVED_AS[form]))


def test_typed_sources_give_the_clean_result(tmp_path):
    CLEAN.set_index("time").to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["A test"]}).to_excel(book, sheet_name="Notes")
        CLEAN.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False, na_rep="n/a")
        book.sheets["Data"]["A1"] = "Export"
    for source in (tmp_path / "t.parquet", tmp_path / "t.xlsx", CLEAN, CLEAN.set_index("time"), CLEAN.astype(str)):
        assert_clean(read_table(source))
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        read_table(tmp_path / "t.xlsx", TableOptions(sheet="Date"))


@pytest.mark.parametrize(
    "spelling", ["%d/%m/%y %H", "%d.%m.%Y %Hh", "%d.%m.%Y %H Uhr", "%m/%d/%Y %I %p", "%Y%m%d %H", "%d-%b-%Y %H"]
)
def test_a_bare_hour(read, spelling):
    time = pd.date_range("2024-03-12", periods=60, freq="h")
    assert read(csv(pd.DataFrame({"Time": time, "P": 1.5}), date_format=spelling)).time.tolist() == time.tolist()


@pytest.mark.parametrize(
    ("text", "day"),
    [
        ("13. März 2024", "2024-03-13"),
        ("13-Okt-24", "2024-10-13"),
        ("13 juil. 2024", "2024-07-13"),
        ("13 août 2024", "2024-08-13"),
        ("13-dic-2024", "2024-12-13"),
        ("1st May 2024", "2024-05-01"),
    ],
)
def test_names_of_months(read, text, day):
    assert read(f"time;P\n{text} 10:00;1\n").time[0] == pd.Timestamp(f"{day} 10:00")
    assert read(f"time;P\n{text};1\n").time[0] == pd.Timestamp(day)


def test_elapsed_hours_go_past_a_day(read):
    assert read("time,P\n0:00:00,1\n24:00:00,2\n48:30:00,3\n120:00:00,4\n").time.tolist() == [0, 86400, 174600, 432000]


@pytest.mark.parametrize("shown", ["hh:mm", "[h]:mm:ss"])
@pytest.mark.parametrize("end", [1, 1 - 1e-12])
def test_a_workbook_whose_days_end_at_24(tmp_path, shown, end):
    book = openpyxl.Workbook()
    book.active.append(["Date", "Time", "P"])
    for hour in range(48):
        book.active.append([datetime.date(2024, 3, 12 + hour // 24), min((hour % 24 + 1) / 24, end), hour / 2])
        book.active.cell(hour + 2, 2).number_format = shown
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx")
    assert table.time.tolist() == pd.date_range("2024-03-12 01:00", periods=48, freq="h").tolist()
    assert table.values["P"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.PeriodIndex(TIME, freq="15min", name=None), TIME),
        (pd.interval_range(TIME[0], periods=ROWS, freq="15min"), TIME),
        (pd.timedelta_range(0, periods=ROWS, freq="s"), range(ROWS)),
        (pd.RangeIndex(0, 10 * ROWS, 10, name="time"), range(0, 10 * ROWS, 10)),
    ],
)
def test_an_index_keeps_its_clock(tmp_path, index, expected):
    frame = VALUES.set_axis(index)
    frame.to_parquet(tmp_path / "t.parquet")
    for table in map(read_table, (frame, tmp_path / "t.parquet")):
        assert table.time.tolist() == list(expected)
        pd.testing.assert_frame_equal(table.values, VALUES)


VOLTS = pd.DataFrame({"time": TIME, "I": 1.5, "U": [*RANDOM.normal(230, 1, ROWS - 1).round(3), 229.475]})


@pytest.mark.parametrize(
    "text",
    [
        csv(VOLTS, float_format="%.3f"),
        csv(VOLTS, float_format="%.5e"),
        csv(VOLTS, float_format="%.3f", sep=";", decimal=",", lineterminator="\r\n"),
        csv(VOLTS, float_format="%.3f", quoting=1),
        csv(VOLTS.assign(U=(VOLTS["U"] * 10).astype(int))),
        csv(VOLTS[["U", "I", "time"]]),
        csv(VOLTS.melt("time", var_name="tag").assign(quality="Good")),
        csv(VOLTS.melt("time", var_name="tag")[["time", "value", "tag"]].replace({"U": "U.1", "I": "I.1"})),
    ],
    ids=itertools.count(),
)
def test_a_cut_anywhere_in_the_last_row_gives_no_wrong_value(read, text):
    whole, text = read(text), text.rstrip()
    pd.testing.assert_frame_equal(read(text).values, whole.values)
    for end in range(text.rindex("\n") + 2, len(text)):
        table = read(text[:end])
        assert table.time.tolist() == whole.time[: len(table.time)].tolist(), text[end - 20 : end]
        wrong = table.values.notna() & (table.values != whole.values[: len(table.values)])
        assert not wrong.any(axis=None), text[end - 20 : end]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("last", ["2", "22", "229", "229.", "-"])
def test_a_cut_number_shows_where_zeros_are_dropped(read, last, encoding):
    table = read((csv(VOLTS).removesuffix("229.475\n") + last).encode(encoding), encoding=encoding)
    assert len(table.values) == ROWS - 1
    assert f"Line {ROWS + 1} is cut short" in table.notes[0]


@pytest.mark.parametrize("last", ["0", "0.0", "22.5", "22.947", "229.47", "229.5", "-1.25", "1229.475"])
def test_a_whole_last_row_is_read_whatever_its_value(read, last):
    assert read(csv(VOLTS).removesuffix("229.475\n") + last).values["U"].iloc[-1] == float(last)


def test_an_open_quote_shows_a_cut(read):
    text = 'P,U\n"1","229.475"\n"2","229.512"\n"3","229.4'
    assert read(text).values["U"].tolist() == [229.475, 229.512]
    assert read(text + '"').values["U"].tolist() == [229.475, 229.512, 229.4]


def test_a_short_file_needs_more_evidence_of_a_cut(read):
    assert read("U\n229.475\n229.512\n22").values["U"].tolist() == [229.475, 229.512]
    assert read("U\n0.75\n1.25\n1").values["U"].tolist() == [0.75, 1.25, 1]


def test_a_cut_fraction_is_told_from_a_round_one(read):
    calm = csv(VOLTS.assign(U=RANDOM.normal(229.47, 0.005, ROWS))[:-1]) + f"{TIME.iloc[-1]},1.5,"
    assert len(read(calm + "229.4").values) == ROWS - 1
    for whole in ("229.475", "229.5", "25.0"):
        assert read(calm + whole).values["U"].iloc[-1] == float(whole)


def test_a_tag_may_be_called_total(read):
    table = read("tag,time,value\nA,2024-01-01 00:00,1\nB,2024-01-01 00:00,2\nTotal,2024-01-01 00:00,3\n")
    assert list(table.values) == ["A", "B", "Total"]


def test_numbers_typed_as_text_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["P"], [1.234], ["n/a"], [2.345], ["3.5"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    np.testing.assert_array_equal(read_table(tmp_path / "t.xlsx").values["P"], [1.234, np.nan, 2.345, 3.5])


def test_what_is_left_out_is_said(read):
    table = read("step,P,P,ok,switch.3.closed,note,spare\n0,1.5,2,true,TRUE,a,\n1,2.5,3,false,false,b,\n")
    assert table.values.to_dict("list") == {"P": [1.5, 2.5], "P (2)": [2, 3], "switch.3.closed": [1, 0]}
    assert table.left_out == {"step": "counting rows", "ok": "true/false", "note": "text", "spare": "no values"}
    assert "2 rows, 3 channels, 0 gaps" in table.describe()[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P\n1,5\n2,25\n", {"P": [1.5, 2.25]}),
        ('time,"P\n(MW)",Q\n2024-01-01,1,2\n', {"P (MW)": [1], "Q": [2]}),
        ("# Run 4\n# time,P\n0.1,2\n# paused, twice\n0.0,1\n", {"P": [1, 2]}),
        ("Plant,North\ntime,kW\n2024-01-01,1.5\n", {"kW": [1.5]}),
        ("TIMESTAMP,RECORD,U\nTS,RN,Volts\n2024-01-01,0,230.1\n", {"U": [230.1]}),
        ("time,bus,vm\n0,1,1.01\n0,2,1.02\n1,1,1.03\n1,2,1.04\n", {"1": [1.01, 1.03], "2": [1.02, 1.04]}),
        ("time,what,x\n1,a,1\n2,b,7\n3,a,2\n4,b,8\n", {"a": [1, np.nan, 2, np.nan], "b": [np.nan, 7, np.nan, 8]}),
        ("time,mode,x\n1,a,1\n2,a,7\n3,b,2\n4,b,8\n", {"x": [1, 7, 2, 8]}),
        ("U;f\n230,125;50,001\n", {"U": [230.125], "f": [50.001]}),
        ("Bus.1.VM PU,price\n-,-\n1.01,$-3.5\n", {"bus.1.vm_pu": [1.01], "price": [-3.5]}),
        ("time,epoch,hour,P\n2024-01-01,1704067200,0,1.5\n", {"P": [1.5]}),
        ("time,P\n" + "".join(f"{n},{n}\n" for n in range(12)), {"P": range(12)}),
        ("k,P\n" + "".join(f"{n},{n}\n" for n in range(12)), {"P": range(12)}),
        ("step,tag,value\n0,A b,1\n0,C,2\n1,A\u00a0b,3\n1,C,4\n", {"A b": [1, 3], "C": [2, 4]}),
        (";0;1\n0;1.02;1.5\n1;1.03;1.6\n", {"0": [1.02, 1.03], "1": [1.5, 1.6]}),
        ("1.5,2.5\n3.5,4.5\n", {"column 1": [1.5, 3.5], "column 2": [2.5, 4.5]}),
        ("T,P\n20.5,1\n19.5,2\n21.5,3\n", {"T": [20.5, 19.5, 21.5], "P": [1, 2, 3]}),
        ("Time [s],P\n0.5,1\n0,2\n", {"P": [2, 1]}),
        ("time,P\n23:59:30,1\n00:00:30,2\n", {"P": [1, 2]}),
        ("step,P\n1,7\n0,5\n", {"P": [5, 7]}),
        ("a;b\n1.234;0,5\n2.345;1,5\n", {"a": [1234, 2345], "b": [0.5, 1.5]}),
        ("a,b\n12 MW,(3.5)\n13 MW,4.5-\n", {"a": [12, 13], "b": [-3.5, -4.5]}),
        ("A,,B,\nP,Q,P,Q\n1.5,2,3,4\n", {"A P": [1.5], "A Q": [2], "B P": [3], "B Q": [4]}),
        ("time,P,Q\n2024-01-01,1,2\n2024-01-02,Bad,Bad\n2024-01-03,1,2\n", {"P": [1, np.nan, 1], "Q": [2, np.nan, 2]}),
        ("P,Q\n1,2\nBad Input,Bad Input\n3,4\n5,6\n", {"P": [1, np.nan, 3, 5], "Q": [2, np.nan, 4, 6]}),
    ],
)
def test_small_tables(read, text, expected):
    pd.testing.assert_frame_equal(read(text).values, pd.DataFrame(expected, dtype=float))


def test_an_ambiguous_date_is_refused_until_settled(read):
    text = "time,P\n01/02/2024 10:00,1\n01/02/2024 11:00,2\n"
    with pytest.raises(InputError, match=r"line 2.*'01/02/2024 10:00'.*tables.dates=day-first \(01 February"):
        read(text)
    assert read(text, dates="day-first").time[0] == pd.Timestamp("2024-02-01 10:00")
    assert read(text, dates="month-first").time[0] == pd.Timestamp("2024-01-02 10:00")


@pytest.mark.parametrize("mark", ".,")
def test_an_ambiguous_number_is_refused_until_settled(read, mark):
    text = f"P;Q\n987;1\n1{mark}234;2\n"
    with pytest.raises(InputError, match=rf"line 3, column 'P': '1\{mark}234'.*tables.decimal"):
        read(text)
    point, comma = (read(text, decimal=decimal).values["P"][1] for decimal in ("point", "comma"))
    assert (point, comma) == ((1.234, 1234) if mark == "." else (1234, 1.234))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "\n2024-03-01 00:00:00,about 1,5\n", r"line 303, column 'bus.0.vm_pu': 'about 1'"),
        (TEXT + "2024-02-30 00:00:00,1,5\n", r"line 302, column 'time': '2024-02-30"),
        (TEXT.replace("2024-01-30 22:15:00", ""), "line 3, column 'time': an empty cell"),
        (TEXT + "2024-03-01 00:00:00,1,5,5\n", "line 302: it has 4 fields"),
        ("a;b\n1,5;1\n2,5;1\n3.5;1\n", "line 4, column 'a': '3.5'"),
        (HEADER, "no rows"),
        ("time,P\n2024-01-01 23:15,1\n2024-01-01 24:15,2\n", "line 3.*24:15"),
        ("date,time,P\n2024-01-01,10:00,1\n2024-01-01,10:15,1\n2024-01-01,noon,2\n", "line 4, column 'time': 'noon'"),
        ("time,P\n2024-01-01 at ten,1\n2024-01-01 at 11,2\n2024-01-01 at 12,2\n", "at 11.*is not a time"),
        ("time,P\n44/44/2024 10:00,1\n44/44/2024 11:00,2\n", "no spelling of a time"),
        ('[{"time": 0, "P": 1}]', "JSON document.*read_json"),
        ("Bay,1,1999\n3,3A,0D\n1,UA,A,Bay,V,0.1,0,0,-32767,32767,1,1,P\n", "COMTRADE"),
        (b"\xd4\xc3\xb2\xa1\x02\x00", "network capture"),
        ("tag,value\nA,1\nB,2\nA,3\n", "no time column"),
        ("P;Q\n1.234;2.345\n", "tables.decimal"),
        ("a,b\nx,y\n", "no column of numbers"),
        (TEXT.encode("cp1252"), "tables.encoding"),
        (TEXT.encode("utf-16"), "tables.encoding"),
    ],
    ids=itertools.count(),
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_remedies_work(read):
    for encoding in ("cp1252", "utf-16"):
        assert_clean(read(TEXT.encode(encoding), encoding=encoding))
    assert_clean(read(csv(CLEAN.assign(odd=["about 1"] + [2] * (ROWS - 1))), ignore=["o*"]))
    assert_clean(read(csv(CLEAN.assign(date="2020-01-01")[["date", *CLEAN]]), time_column="time"))
    assert list(read("Title\n101,102\n1,2\n", header_line=2).values) == ["101", "102"]


@pytest.mark.parametrize("period", ["1h", "15min", "7s"])
@pytest.mark.parametrize("order", ["as recorded", "newest first", "with offsets"])
def test_the_repeated_hour_stays_in_order(read, period, order):
    time = pd.date_range("2024-10-27 00:00", "2024-10-27 05:00", freq=period, tz="Europe/Berlin")
    table = pd.DataFrame({"time": time if order == "with offsets" else time.tz_localize(None)})
    table["P"] = np.arange(len(time)) / 2
    assert read(csv(table if order == "as recorded" else table[::-1])).values["P"].tolist() == table["P"].tolist()


@pytest.mark.parametrize("by", ["time", "tag", "newest"])
def test_a_long_table_equals_the_wide_one(read, by):
    long = CLEAN.melt("time", var_name="tag").assign(quality="Good", unit="x")
    if by != "tag":
        long = long.sort_values("time", ascending=by == "time", kind="stable")
    assert_clean(read(csv(long, sep=";", decimal=",")))
    assert_clean(read(csv(long[["tag", "time", "value"]].set_axis(["Messpunkt", "Zeit", "x"], axis=1))))


def test_a_long_table_with_qualities_and_statuses(read):
    rows = ["P,1.5,Good", "switch.1.closed,true,Good", "door,false,Good", "P,9,Bad", "P,2.5,Good"]
    table = read("time,tag,value,quality\n" + "".join(f"{max(n, 2)},{row}\n" for n, row in enumerate(rows)))
    expected = pd.DataFrame({"P": [1.5, np.nan, 2.5], "switch.1.closed": [1, np.nan, np.nan]})
    pd.testing.assert_frame_equal(table.values, expected)
    assert table.left_out["door"] == "true/false"


def test_too_large_a_table_is_refused_before_it_is_parsed(read, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_TABLE_ROWS", 100)
    monkeypatch.setattr(delimited, "Parser", None)
    with pytest.raises(InputError, match="Too many rows"):
        read(TEXT)
    monkeypatch.setattr(cells, "MAX_CHANNELS", 2)
    with pytest.raises(InputError, match="Too many columns"):
        read("a,b,c\n1,2,3\n")


NAMES = ["time", "date", "tag", "value", "step", "P", "", "hour", "year", "month", "day", "t", "quality"]
CELLS = [
    *["", "1", "0", "2.5", "1,5", "1.234", "-1e999", "9" * 25, "NaN", "bad", "true", "Total", "x", '"', "٣", "5 MW"],
    *["2024-01-01", "2024-01-01 00:00", "01/02/2024", "0001-01-01", "9999-12-31", "12:30", "25:61", "45321.5"],
    *["2024-01-01T00:00Z", "2024-01-01 01:00+02:00", "1700000000", "20241301", "31 Feb 2024"],
]


@st.composite
def tables(draw):
    names = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=4))
    columns = [st.sampled_from(draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))) for _ in names]
    rows = draw(st.lists(st.tuples(*columns) | st.lists(st.sampled_from(CELLS), max_size=5), max_size=6))
    return "\n".join(map(draw(st.sampled_from(",;\t")).join, [names, *rows]))


@pytest.mark.filterwarnings("error")
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(text=tables() | st.text(max_size=40))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "generated.csv"
    path.write_bytes(text.encode())
    with contextlib.suppress(InputError):
        table = read_table(path)
        assert not np.isinf(table.values.to_numpy()).any()
        assert table.time is None or (len(table.time) == len(table.values) and table.time.notna().all())
        assert table.describe()


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=9), st.sampled_from([",.", ";,", "\t."]))
def test_floats_come_back_exactly(tmp_path_factory, numbers, form):
    text = io.StringIO()
    pd.DataFrame({"a": 0.5, "b": [0.25, *numbers]}).to_csv(text, sep=form[0], decimal=form[1], index=False)
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text(text.getvalue())
    np.testing.assert_array_equal(read_table(path).values["b"][1:], numbers)
