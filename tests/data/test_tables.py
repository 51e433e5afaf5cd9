from pathlib import Path

import numpy as np
import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import branchwork as bw
from branchwork.data.io.model_inputs import read_columns, read_inputs, read_points
from branchwork.data.io.writing import write_results
from branchwork.data.legend import Legend
from branchwork.data.tables import columns as tables
from branchwork.data.tables.cells import number
from branchwork.data.tables.headers import heading

VALUES = np.random.default_rng(0).normal(size=(12, 8)).round(4)
TITLES = [
    "D [m2/s]",
    "v(0) [m/s]",
    "v(250.5) [m/s]",
    "v(900) [m/s]",
    *(f"c x={x}" for x in (0, 1, 2, 3)),
]
LINES = [",".join(TITLES), *(",".join(map(str, row)) for row in VALUES)]
PLAIN = "\n".join(LINES) + "\n"


@pytest.fixture
def table(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def numbers(rows, separator=","):
    return "\n".join(separator.join(map(str, row)) for row in rows)


def check(data):
    assert_array_equal(data.inputs["D"], VALUES[:, 0])
    assert_array_equal(data.inputs["v"], VALUES[:, 1:4])
    assert_array_equal(data.outputs, VALUES[:, 4:])
    assert_array_equal(data.sensors["v"][:, 0], [0, 250.5, 900])
    assert_array_equal(data.points[:, 0], [0, 1, 2, 3])
    assert list(data.inputs) == ["D", "v"]


FORMS = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "ansi": PLAIN.replace("m2", "m²").encode("cp1252"),
    "decimal commas": "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join(
        '"' + line.replace(",", '","').replace(".", ",") + '"' for line in LINES
    ),
    "unicode text": PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "ansi spaces": PLAIN.replace(",", ";\xa0").encode("cp1252"),
    "classic mac": PLAIN.replace("\n", "\r"),
    "dates": "\n".join(f"{f'{k:02}.03.2026' if k else 'Day'},{x}" for k, x in enumerate(LINES)),
    "times": "\n".join(f"{f'10:{k:02}' if k else 'Time'},{x}" for k, x in enumerate(LINES)),
    "tabs": PLAIN.replace(",", "\t"),
    "minus signs": PLAIN.replace("-", "−").replace(",", ", "),
    "title": "River survey, spring\nYear,2026\n,,,\n\n" + PLAIN + "\nSource: gauges\n",
    "empty rows": "\n\n,,,,,,,\n".join(LINES),
    "units row": "\n".join([LINES[0], "m2/s,m/s,m/s,m/s,g/l,g/l,g/l,g/l", *LINES[1:]]),
    "empty columns": "\n".join(f",{line.replace(',', ',,', 1)}," for line in LINES),
    "labels": "\n".join(f"run {k},{line}" for k, line in enumerate(LINES)),
    "index": "\n".join(f"{k or ''},{line}" for k, line in enumerate(LINES)),
    "remarks": "\n".join([LINES[0] + ",Remarks,Checked", LINES[1] + ",gauge cleaned", *LINES[2:]]),
    "mean": PLAIN + "Mean," + ",".join(map(str, VALUES.mean(axis=0)[1:])),
    "a sample named max": "\n".join(
        f"{'max' if k == 12 else 'case'},{line}" for k, line in enumerate(LINES)
    ),
    "total": PLAIN + "Total," + LINES[1].partition(",")[2],
    "two header rows": "\n".join(["D,v,,,c,,,", ",0,250.5,900,0,1,2,3", *LINES[1:]]),
    "shuffled columns": numbers(
        [line.split(",")[k] for k in (0, 3, 7, 1, 4, 2, 6, 5)] for line in LINES
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_forms_in_which_spreadsheets_save(table, form):
    check(bw.read(table(FORMS[form]), outputs="c"))


@pytest.mark.parametrize("name", ["survey.xls", "survey.ods"])
def test_older_and_open_workbooks(name):
    check(bw.read(Path(__file__).parent / "fixtures" / name, outputs="c"))


def test_percentages_are_fractions_as_in_the_workbook(table):
    data = bw.read(table("in;out\n12,5%;1\n40 %;2\n"))
    assert_array_equal(data.inputs.ravel(), [0.125, 0.4])


def test_numbered_columns_are_scalars_once_they_are_named(table):
    path = table(PLAIN.replace(LINES[0], "k1,k2,k3,D,c(0),c(1),c(2),c(3)"))
    assert bw.read(path, outputs="c").inputs["k"].shape == (12, 3)
    assert_array_equal(bw.read(path, "k1,k2,k3,D").inputs["k2"], VALUES[:, 1])
    assert_array_equal(read_inputs(path, {"k1": (), "k3": ()}).values["k3"], VALUES[:, 2])


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    for row in ["River survey"], [], TITLES, *VALUES.tolist():
        book.active.append(row)
    book.create_sheet("Notes").append(["Surveyed in", 2026, "by boat"])
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(tmp_path / "one.xlsx")
    check(bw.read(tmp_path / "one.xlsx", outputs="c"))

    book = openpyxl.Workbook()
    for title, columns in ("Inputs", slice(4)), ("Outputs", slice(4, 8)):
        sheet = book.create_sheet(title)
        for row in TITLES, *VALUES.tolist():
            sheet.append(row[columns])
    book.save(tmp_path / "two.xlsx")
    check(bw.read(tmp_path / "two.xlsx"))

    sheet["XFD1048576"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(bw.BranchworkError, match="far from the table"):
        bw.read(tmp_path / "far.xlsx")


@pytest.mark.parametrize(
    "x", [np.linspace(0, 1, 8).round(3), [0, 90, 250, 300, 720, 800, 950, 2000]]
)
@pytest.mark.parametrize("separator", [",", " "])
def test_a_first_row_of_coordinates_is_no_sample(table, x, separator):
    inputs = table(numbers([x, *VALUES], separator))
    data = bw.read(inputs, outputs=table(numbers(np.cumsum(abs(VALUES), axis=1)), "u.csv"))
    assert_array_equal(data.inputs, VALUES)
    assert_array_equal(data.sensors[:, 0], x)
    assert data.output.defaulted


@pytest.mark.parametrize("prefix", ["", "x="])
def test_coordinates_that_start_again_make_blocks(table, prefix):
    path = table(numbers([[f"{prefix}{x}" for x in [0, 0.5, 1, 1.5] * 2], *VALUES]))
    data = bw.read(path, outputs="block2")
    assert_array_equal(np.c_[data.inputs, data.outputs], VALUES)
    assert_array_equal(data.points[:, 0], [0, 0.5, 1, 1.5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN, r"D \(12, 1\), v \(12, 3\), c \(12, 4\).*--inputs and --outputs"),
        ("in0,in1,out\n1,2,3\n4,,6\n7,8,9", "empty cell.* row 3, column 2"),
        ("in0,in1,out\n1,2,3\n4,5\n7,8,9", "empty cell.* row 3, column 3"),
        ("in0,in1,out\n,,3\n4,5,6\n7,8,9", "empty cell.* row 2, column 1"),
        ("in0,in1,out\n1,2,3\n4,5x,6\n7,8,9", "'5x' in row 3, column 2"),
        ("in0,in1,out\n1,x,3\n4,5,6\n7,8,9", "'x' in row 2, column 2"),
        ("in0,in1,out\n1,2 m,3\n4,5 m,6\n7,8 m,9", "'2 m' in row 2.*unit in the header"),
        ('in0,in1,out\n1,2,3\n4,"5,000",6\n7,8,9', "decimals or thousands"),
        (numbers([sorted(VALUES[0]), *VALUES[1:3]]), "coordinates or a sample"),
        ("in0,in1,out\n", "no rows of numbers"),
        (PLAIN.encode("utf-16-le"), "CSV UTF-8"),
        (PLAIN.replace("250.5", "25O"), "title of column 3"),
        (PLAIN.replace("v(250.5) [m/s]", "#REF!"), "title of column 3"),
        (numbers([[0, 0.1, "0.2x", 0.3, 0.4, 0.5, 0.6, 0.7], *VALUES]), "title of column 3"),
    ],
)
def test_errors_say_where(table, text, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.read(table(text))


def test_samples_in_columns_are_noticed(table):
    path = table(numbers([["x", "s1", "s2"], *np.c_[np.arange(12), VALUES[:, :2]]]))
    with pytest.raises(bw.BranchworkError, match="swapped"):
        bw.read(path, outputs=path)


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1,234", "", None),
        ("1.234", ",", 1234),
        ("1.234,5", "", 1234.5),
        ("1 234,5", ",", 1234.5),
        ("0,125", "", 0.125),
        ("1.5D-3", "", 0.0015),
    ],
)
def test_numerals(text, decimal, value):
    assert number(text, decimal) == value


@pytest.mark.parametrize(
    ("title", "name", "position"),
    [
        ("u0_12", "u0", (12,)),
        ("x3", "x", (3,)),
        ("x = -0.5", "", (-0.5,)),
        ("v at 40 m", "v", (40,)),
        ("c(x=10, t=6e1) [kg/m3]", "c", (10, 60)),
        ("D (m2/s)", "D", ()),
        ("k (1/s)", "k", ()),
        ("velocity_x(0.5)", "velocity_x", (0.5,)),
    ],
)
def test_titles(title, name, position):
    assert (heading(title, ".").name, heading(title, ".").position) == (name, position)


def test_indices_are_not_coordinates(table):
    data = bw.read(
        table(numbers([[f"{name}_{k}" for name in ("in", "out") for k in range(4)], *VALUES]))
    )
    assert_allclose(data.points[:, 0], [0, 1 / 3, 2 / 3, 1])


def test_readings_may_have_gaps_labels_and_their_own_sensors(table):
    path = table("case;V(10);V(20);V(35);D\nspring;0,5;;0,7;5\nflood;n/a;1,5;1,25;6\n")
    readings = read_inputs(path, {"D": (), "v": (21,)})
    assert_array_equal(readings.values["v"], [[0.5, np.nan, 0.7], [np.nan, 1.5, 1.25]])
    assert_array_equal(readings.values["D"], [5, 6])
    assert_array_equal(readings.sensors["v"], [[10], [20], [35]])
    assert readings.labels == ("spring", "flood")
    with pytest.raises(bw.BranchworkError, match="--inputs inflow=ARRAY"):
        read_inputs(path, {"D": (), "inflow": (21,)})
    assert len(read_inputs(path, {"D": (), "inflow": (21,)}, "inflow=V")) == 2


@pytest.mark.parametrize("text", ["1,,3,2", "1\nnan\n3\n2", "x,depth\n0,1\n1,\n2,3\n3,2"])
def test_one_sample_in_a_row_or_a_column(table, text):
    readings = read_inputs(table(text), {"u": (4,)})
    assert_array_equal(readings.values["u"], [[1, np.nan, 3, 2]])
    assert ("u" in readings.sensors) == text.startswith("x")


def test_readings_in_array_files(tmp_path):
    np.save(tmp_path / "one.npy", VALUES)
    assert read_inputs(tmp_path / "one.npy", {"a": (12, 8)}).values["a"].shape == (1, 12, 8)
    assert read_inputs(tmp_path / "one.npy", {"a": (2, 4)}).values["a"].shape == (12, 2, 4)
    np.savez(tmp_path / "two.npz", speeds=VALUES, D=3.0)
    batches = list(read_inputs(tmp_path / "two.npz", {"v": (8,), "D": ()}).batches(10))
    assert_array_equal(batches[1]["v"], VALUES[10:])
    assert_array_equal(batches[1]["D"], [3, 3])
    np.savez(tmp_path / "pairs.npz", a=VALUES, u=-VALUES)
    bw.Dataset(VALUES, -VALUES, np.arange(8)).save(tmp_path / "own.h5")
    for name in "pairs.npz", "own.h5":
        readings = read_inputs(tmp_path / name, {"initial": (8,)})
        assert_array_equal(readings.values["initial"], VALUES)
        assert not readings.sensors
    assert_array_equal(read_points(tmp_path / "own.h5", 1)[:, 0], np.arange(8))


def test_points_in_a_table(table):
    assert_array_equal(
        read_points(table("x (m);t (s)\n0,5;1\n2;3\n4;5"), 2), [[0.5, 1], [2, 3], [4, 5]]
    )
    assert_array_equal(read_points(table("0,0.5,1"), 1), [[0], [0.5], [1]])


@pytest.mark.parametrize("name", ["u.npy", "u.npz:u", "u.h5:u", "u.csv"])
def test_results_read_back(tmp_path, name):
    points = np.c_[np.repeat([0, 1e-6], 4), np.tile(np.arange(4), 2)]
    path = tmp_path / name.partition(":")[0]
    write_results(path, [{"u": VALUES[:5]}, {"u": VALUES[5:]}], 12, points)
    assert_array_equal(read_columns(tmp_path / name)[0], VALUES)
    if name != "u.npy":
        assert_array_equal(bw.read(path, "u", "u").points, points)


def test_text_written_to_a_spreadsheet_is_no_formula(tmp_path):
    write_results(tmp_path / "u.csv", [{"@u": np.array([-1.0, 2])}], 2, labels=["=1+1", "a,b"])
    assert (tmp_path / "u.csv").read_text().split() == ["sample,'@u", "'=1+1,-1.0", '"a,b",2.0']
    with pytest.raises(bw.BranchworkError, match="one array"):
        write_results(tmp_path / "u.npy", [{"low": VALUES, "high": VALUES}], 12)


CELLS = [
    "",
    "0",
    "1",
    "2",
    "3",
    "-2.5",
    "1,5",
    "1e999",
    "nan",
    "x",
    "in_1",
    "in_2",
    "out",
    "u(1 2)",
    "u(3)",
    "id",
    "Total",
    "#",
    '"',
    "(m)",
    "\r",
]


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=6), max_size=6), st.sampled_from(",; \t"))
def test_any_table_gives_data_or_a_message_of_its_own(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text(numbers(rows, separator))
    for read in lambda: bw.read(path, outputs=path).inputs, lambda: read_inputs(path, {"in": (2,)}):
        message = ""
        try:
            assert len(read())
        except bw.BranchworkError as error:
            message = str(error)
        assert "as a .csv file" not in message


def under(table, *titles, rows=(), separator=";", decimal="."):
    """A column k and three more under these titles, whose first row is 11, 12 and 13."""
    body = numbers([[k + 0.5, 11 + k, 12 + k, 13 + k] for k in range(6)], separator)
    return table(numbers([["k", *titles], *rows], separator) + "\n" + body.replace(".", decimal))


@pytest.mark.parametrize(
    ("titles", "points", "values"),
    [
        ("c(30 min)|c(1 h)|c(2 h)", [30, 60, 120], [11, 12, 13]),
        ("c(2 days)|c(0)|c(12 h)", [0, 12, 48], [12, 13, 11]),
        ("c at 1 bar|c at 50 kPa|c at 2 bar", [50, 100, 200], [12, 11, 13]),
        ("c_900m|c_1km|c_2km", [900, 1000, 2000], [11, 12, 13]),
        ("c(200)|c(800)|c(2000 m)", [200, 800, 2000], [11, 12, 13]),
        ("c(depth=1)|c(depth=2)|c(depth=7)", [1, 2, 7], [11, 12, 13]),
        ("c(x=1, t=1 h)|c(t=30 min, x=2)|c(x=3, t=2 h)", [1, 60, 2, 30, 3, 120], [11, 12, 13]),
        ("c(0) [mg/L]|c(1) [g/L]|c(2)", [0, 1, 2], [11, 12000, 13]),
        ("c(0) [K]|c(1) [°C]|c(2) [K]", [0, 1, 2], [11, 285.15, 13]),
        ("c-10|c0|c10", [-10, 0, 10], [11, 12, 13]),
        ("c-0|c-10|c-25", [0, 10, 25], [11, 12, 13]),
        ("c-1|c-2|c-3", [0, 0.5, 1], [11, 12, 13]),
        ("c_-10|c_-20|c_-30", [-30, -20, -10], [13, 12, 11]),
        ("c(500)|c(1,250)|c(2,500)", [500, 1250, 2500], [11, 12, 13]),
        ("c(1,000)|c(1,500)|c(2,000)", [1000, 1500, 2000], [11, 12, 13]),
        ("c(1 000 m)|c(1 500 m)|c(2 000 m)", [1000, 1500, 2000], [11, 12, 13]),
        ("c(1,250)|c(1,50)|c(2,250)", [1, 50, 1, 250, 2, 250], [12, 11, 13]),
        ("c(100 300)|c(100 600)|c(200 300)", [100, 300, 100, 600, 200, 300], [11, 12, 13]),
    ],
)
def test_positions_follow_their_units_and_the_rest_of_the_header(table, titles, points, values):
    data = bw.read(under(table, *titles.split("|")), outputs="c")
    assert data.points.ravel().tolist() == points
    assert_allclose(data.outputs[0], values)


def test_a_decimal_comma_in_the_cells_decides_the_titles(table):
    data = bw.read(under(table, "c(1,000)", "c(1,500)", "c(2,000)", decimal=","), outputs="c")
    assert data.points.ravel().tolist() == [1, 1.5, 2]


@pytest.mark.parametrize(
    ("titles", "message"),
    [
        ("c-10|c-20|c-30", r"'c-10' could be a minus sign.*c\(10\) or as c\(-10\)"),
        ("c(1,250)|c(1,500)|c(2,250)", "could group thousands"),
        ("c(30 min)|c(1 m)|c(2 m)", "unit 'm' to 'min'"),
        ("c(30)|c(1 h)|c(2 h)", "'c 30' has no unit"),
        ("c(0) [mg/L]|c(1) [mol/L]|c(2)", "unit 'mol/L' to 'mg/L'"),
    ],
)
def test_a_header_with_two_readings_is_refused(table, titles, message):
    with pytest.raises(bw.BranchworkError, match=message):
        bw.read(under(table, *titles.split("|")), outputs="c")


@pytest.mark.parametrize(
    ("titles", "rows"),
    [
        ("c(0 m) [g/L]|c(1 m) [g/L]|c(5 m) [g/L]", []),
        ("c(0 m) (wet) (g/L)|c(1 m) [g/L] (wet)|c(5 m)", []),
        ("c(0 m)|c(1 m)|c(5 m)", [["-", "g/L", "g/L", "g/L"]]),
        ("c(0 m)|c(1 m)|c(5 m)", [["", "[g/L]", "", ""]]),
    ],
)
def test_units_come_from_the_titles_or_from_a_row_of_their_own(table, titles, rows):
    data = bw.read(under(table, *titles.split("|"), rows=rows), outputs="c")
    assert data.units == {"c": "g/L", "points[0]": "m"}


@pytest.mark.parametrize(
    "text",
    [
        "wind speed [ft/s]\n2.5\n",
        "Today\r\n\r\nwind speed (ft/s)\r\n2,5\r\n",
        "# D [m2 s-1] wind [ft/s] c(0 1) [g/L]\n1 2.5 3",
        "D wind\n[m2/s] [ft/s]\n1 2.5",
    ],
)
def test_a_title_keeps_its_unit_where_no_comma_parts_the_cells(table, text):
    name = "wind speed" if "speed" in text else "wind"
    readings = read_inputs(table(text), {name: ()}, legend=Legend({name: "m/s"}))
    assert_allclose(readings.values[name], [0.762])


def test_a_row_of_units_is_not_taken_for_the_titles(table):
    data = bw.read(table("load,span,sag\nkN,m,mm\n1,5,3\n2,4,7\n4,9,1"), outputs="sag")
    assert data.units == {"load": "kN", "span": "m", "sag": "mm"}


def test_a_lone_column_s_unit_may_hold_a_number(table):
    data = bw.read(table("E (1000 psi),v (10 m),u(x)\n1,5,3\n2,4,7\n4,9,1"), outputs="u")
    assert (list(data.inputs), data.units) == (["E", "v 10 m"], {"E": "1000 psi"})


def with_formulas(path, writer, formula_in, value=None):
    rows = [["D", "k", "u(0)", "u(10)"], *([row, row**2, 1, row] for row in range(2, 12))]
    for line, column in formula_in:
        rows[line - 1][column] = f"=A{line}^2"
    if writer == "openpyxl":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
        return path
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for line, row in enumerate(rows):
            sheet.write_row(line, 0, row)
        for line, column in formula_in if value else ():
            sheet.write_formula(line - 1, column, f"=A{line}^2", None, value(line))
    return path


@pytest.mark.parametrize("writer", ["openpyxl", "xlsxwriter"])
@pytest.mark.parametrize(
    "cells", [[(k, 1) for k in range(2, 12)], [(11, 3)], [(1, 2)], [(k, 3) for k in range(1, 12)]]
)
def test_a_formula_without_a_value_is_refused(tmp_path, writer, cells):
    place = f"formula in row {cells[0][0]}, column {cells[0][1] + 1} "
    with pytest.raises(bw.BranchworkError, match=place):
        bw.read(with_formulas(tmp_path / "t.xlsx", writer, cells), outputs="u")


def test_formulas_that_have_values_or_are_not_needed_do_no_harm(tmp_path):
    column = [(k, 1) for k in range(2, 12)]
    path = with_formulas(tmp_path / "t.xlsx", "xlsxwriter", column, lambda line: line - 2)
    assert bw.read(path, outputs="u").inputs["k"].tolist() == list(range(10))
    data = bw.read(with_formulas(path, "openpyxl", column), "D", "u")
    assert "formula" in data.description["left out"]


@pytest.mark.parametrize("kinds", [("steel", "brass"), ("none", "zinc"), ("316L", "brass", "304")])
def test_a_named_column_of_text_is_a_category(table, kinds):
    column = list(kinds) * 3
    rows = [[k, k + 0.5, kind, k, 2 * k] for k, kind in enumerate(column)]
    path = table(numbers([["run", "load", "material", "u(0)", "u(1)"], *rows]))
    entries = tables.read(path, ["Material", "run"])
    assert entries["material"].values.ravel().tolist() == column
    assert entries["run"].values.ravel().tolist() == list(range(len(column)))
    assert list(bw.read(path, "load,material", "u").input_fields) == ["load", "material"]


def test_text_that_repeats_is_offered_as_a_category_and_may_group_the_samples(table):
    rows = [[k + 0.5, "north" if k % 3 else "south", k, 2 * k] for k in range(6)]
    path = table(numbers([["load", "site", "u(0)", "u(1)"], *rows]))
    assert "as a category" in bw.read(path, outputs="u").description["left out"]
    data = bw.read(path, outputs="u", groups="site")
    assert data.groups.tolist() == [row[1] for row in rows]
    assert list(data.input_fields) == ["load"]


def test_a_category_s_case_does_not_matter_unless_it_is_a_short_symbol(table):
    rows = [[kind, k, k] for k, kind in enumerate(["Steel", "steel", "steel ", "Co", "CO"])]
    data = bw.read(table(numbers([["kind", "u(0)", "u(1)"], *rows])), "kind", "u")
    assert data.inputs.tolist() == ["steel", "steel", "steel", "Co", "CO"]


def test_numbers_with_units_are_no_categories(table):
    with pytest.raises(bw.BranchworkError, match="unit in the header"):
        bw.read(table("a,b,out\n1,2 m,3\n4,5 m,6\n7,8 m,9"), "a,b", "out")
