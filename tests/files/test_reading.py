"""Files as people save them give the clean table, or a message that names the cause."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import bayes_links as bl

CLEAN = "group,dose,dead,n\nlow,0.5,1,10\nlow,1.25,3,10\nhigh,2.5,6,10\nhigh,10,9,12\n"
TABLE = {
    "group": ["low", "low", "high", "high"],
    "dose": [0.5, 1.25, 2.5, 10],
    "dead": [1, 3, 6, 9],
    "n": [10, 10, 10, 12],
}
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, codec="utf-8", **options):
        path = tmp_path / "assay.txt"
        if isinstance(content, str):
            path.write_bytes(content.encode(codec))
        else:
            content.save(path)
        return bl.read_table(path, **options)

    return read


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def cells():
    return [list(TABLE), *map(list, zip(*TABLE.values(), strict=True))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CONTINENTAL,
        f"```csv\n{CLEAN}```\n",
        "sep=;\n" + CONTINENTAL,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", "\r"),
        CLEAN.replace("\n", ",,\r\n") + ",,,,,\r\n",
        "Assay 7, run 2\nOperator,A. N.\n\n" + CLEAN.replace("high,2.5", "\n   \nhigh,2.5"),
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        CLEAN.replace("0.5", "5E-01").replace("12", "\N{FULLWIDTH DIGIT ONE}2"),
        CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"').replace("2.5", '"2,5"'),
        CLEAN.replace("low,0", "low\N{NO-BREAK SPACE},0"),
    ],
)
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
def test_ordinary_forms_give_the_clean_table(read, text, codec):
    assert read(text, codec).to_dict("list") == TABLE


@pytest.mark.parametrize(
    ("label", "codec", "options"),
    [
        ("élevé \N{MICRO SIGN}g", "cp1252", {}),
        ("Größe", "cp1252", {}),
        ("高剂量", "utf-8", {}),
        ("высокая", "utf-16-le", {}),
        ("высокая", "cp1251", {"encoding": "cp1251"}),
        ("None", "ascii", {}),
        ("NA", "ascii", {}),
    ],
)
def test_labels_stay_as_written(read, label, codec, options):
    table = read(CLEAN.replace("high", label).replace("group", f"{label}?"), codec, **options)
    assert list(table[f"{label}?"]) == ["low", "low", label, label]


def test_a_workbook_with_a_title_merged_cells_and_notes(read):
    book = workbook([["Assay 7"], [], *cells()])
    book.active.merge_cells("A4:A5")
    book.active["B5"] = "1.25"
    book.create_sheet("Notes", 0).append(["Weighed on Monday"])
    table = read(book)
    assert table.to_dict("list") == TABLE
    assert list(table.index) == [4, 5, 6, 7]
    book.copy_worksheet(book["Sheet"])
    with pytest.raises(bl.DataError, match="2 sheets hold a table"):
        read(book)
    assert read(book, sheet="Sheet Copy").shape == (4, 4)
    assert list(read(workbook([["x", "y"], [1.234, 1], [2.5e-9, 2]]))["x"]) == [1.234, 2.5e-9]


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        (CLEAN + "Total,,19,42\n", "Row 6 looks like a total", {"totals": "drop"}),
        (CLEAN + "All,,19,42\n", "Row 6 looks like a total", {"totals": "drop"}),
        (CLEAN.replace("high,2.5", "Subtotal:,,4,20\nhigh,2.5"), "Row 4", {"totals": "drop"}),
        (CLEAN.replace("n\n", "n\n,mg/kg,count,count\n"), r"header=\[1, 2\]", {"header": [1, 2]}),
        ("a,b,c,d\n" + CLEAN, "header=2", {"header": 2}),
        (CLEAN.replace("0.5", "0,5"), "has no name, but has a value in row 2", None),
        (CONTINENTAL.replace("0,5", "0.5"), r"decimal mark other than ',' in row 2", None),
        (CLEAN.replace("low,1", '"low,1'), "stray quotation mark", None),
        ("1,2\n3,4\n", "holds no names", None),
        (CLEAN.replace("dose", ""), "numbers for names", None),
        ("dose,dead\n", "no rows below the header", None),
        ("", "empty", None),
    ],
)
@pytest.mark.filterwarnings("ignore:Dropped as totals")
def test_what_is_ambiguous_is_named(read, text, message, remedy):
    with pytest.raises(bl.DataError, match=message):
        read(text)
    if remedy:
        assert read(text, **remedy).to_dict("list") == TABLE


def test_thousands_are_never_guessed(read):
    for text, mark in (("dose;n\n1,500;1\n2,000;2\n", ","), ("dose;n\n1.500;1\n2.000;2\n", ".")):
        with pytest.raises(bl.DataError, match="thousands separator in 2 rows"):
            read(text)
        assert list(read(text, decimal=mark)["dose"]) == [1.5, 2]
    assert list(read("dose;x\n1,500;0,5\n2,000;2\n")["dose"]) == [1.5, 2]
    with pytest.raises(bl.DataError, match="thousands separator"):
        read("dose;x\n1.500;0,5\n2.000;2\n")
    assert list(read("dose;x\n1.500;0,5\n2.000;2\n", decimal=",")["dose"]) == [1500, 2000]
    assert list(read('dose,x\n"1,500.5",1\n2,2\n')["dose"]) == [1500.5, 2]


def test_another_script_in_a_legacy_encoding_is_not_misread(read):
    for label, codec in (("высокая", "cp1251"), ("高剂量", "gbk"), ("高用量", "cp932")):
        with pytest.raises(bl.DataError, match="encoding="):
            read(CLEAN.replace("high", label), codec)


def test_missing_values_and_identifiers(read):
    table = read("litter,sex,x\n1.1,NA,NA\n1.10,m,2\n2.1,,n/a\n")
    assert list(table["litter"]) == ["1.1", "1.10", "2.1"]
    assert list(table["sex"].isna()) == [False, False, True]
    assert list(table["x"].isna()) == [True, False, True]
    assert list(read("dose,n\n10\N{SUPERSCRIPT THREE},1\n10,2\n")["dose"]) == ["10³", "10"]
    assert read("tag,n\n90000000000000001,1\n90000000000000002,2\n")["tag"].is_unique
    assert read("sex,x\nNA,1\nm,2\n", missing=["NA"])["sex"].isna().sum() == 1


def test_errors_name_the_row_of_the_file(read):
    table = read("Title\n\n" + CLEAN.replace("high,10", "High,10"))
    with pytest.raises(bl.DataError, match=r"only in case or spaces.* row \d \('High'\)|row 6"):
        bl.Model("dead | trials(n) ~ group", table)


def test_litter_cells(read):
    pups = bl.datasets.load("pollen_litters")
    pups["cell"] = pups["affected"].astype(str) + "/" + pups["n"].astype(str)
    rows = [list(pups), *pups.to_numpy().tolist()]
    mle = bl.Model("cell ~ group + (1 | litter)", read(workbook(rows))).mle()
    assert mle.params["sd_litter"] ** 2 == pytest.approx(3.7329, abs=1e-3)
    for damage, message in (
        (datetime.date(2027, 3, 8), "holds a date in row 4"),
        ("08-Mar", "holds a date in row 4"),
        (46454, "is not of the form 3/8 in row 4"),
        ("9/8", "more events than trials in row 4"),
    ):
        rows[3][-1] = damage
        with pytest.raises(bl.DataError, match=message):
            bl.Model("cell ~ group", read(workbook(rows)))


def test_limits_are_refused_at_once(read, tmp_path):
    with (path := tmp_path / "large.csv").open("wb") as file:
        file.truncate(400_000_000)
    with pytest.raises(bl.DataError, match="takes 400 MB"):
        bl.read_table(path)
    with pytest.raises(bl.DataError, match="3000 columns"):
        read("x," * 2999 + "x\n" + "1," * 2999 + "1\n")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "not a workbook")
    with pytest.raises(bl.DataError, match="damaged"):
        bl.read_table(path)


def test_random_numbers_survive_every_form(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.normal(size=(50, 3)) * 10.0 ** rng.integers(-9, 9, (50, 3)), columns=list("abc")
    )
    for options in ({}, {"sep": ";", "decimal": ","}, {"sep": "\t", "decimal": ","}):
        assert np.array_equal(read(table.to_csv(**options))[list("abc")], table)


def test_written_labels_stay_text(tmp_path):
    labels = ["=1+1", "{=2}", "-x", "3/8", "007", "http://example.org"]
    table = pd.DataFrame({"=name": labels, "value": -1.5})
    bl.write_table(table, tmp_path / "out.xlsx")
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [
        (v, "s") for v in ["=name", *labels]
    ]
    bl.write_table(table, tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert lines[:4] == ["'=name,value", "'=1+1,-1.5", "{=2},-1.5", "'-x,-1.5"]


COUNTS = "dead | trials(n) ~ dose"


def test_a_row_merged_in_every_column_is_read_once(read):
    rows = cells()
    book = workbook([*rows[:2], [], *rows[2:]])
    for column in "ABCD":
        book.active.merge_cells(f"{column}2:{column}3")
    table = read(book)
    assert table.to_dict("list") == TABLE
    assert "42 individuals, 19 events" in repr(bl.Model(COUNTS, table))


@pytest.mark.parametrize(
    ("formula", "merged_range", "name"),
    [
        (COUNTS, "C2:C3", "dead"),
        ("DEAD | trials(N) ~ dose", "D2:D3", "N"),
        ("dead | trials(20) + weights(n) ~ dose", "D2:D3", "n"),
    ],
)
def test_merged_counts_are_rejected(read, formula, merged_range, name):
    book = workbook(cells())
    book.active.merge_cells(merged_range)
    with pytest.warns(UserWarning, match=f"(?i)'{name}' has numbers merged over rows 2 to 3"):
        table = read(book)
    message = f"'{name}' has a cell merged over rows 2 to 3"
    for data in (table, table.reset_index(drop=True)):
        with pytest.raises(bl.DataError, match=message):
            bl.Model(formula, data)
    with pytest.raises(bl.DataError, match=message):
        bl.fit_many(formula, table, "group")
    assert len(bl.Model(formula, table.drop(3)).design.data) == 3


def test_merged_doses_apply_to_each_row(read):
    book = workbook(cells())
    book.active.merge_cells("B2:B3")
    book.active.merge_cells("H20:I30")
    book.active.merge_cells("H2:H3")
    model = bl.Model(COUNTS, read(book))
    assert list(model.design.data["dose"]) == [0.5, 0.5, 2.5, 10]
    assert "42 individuals, 19 events" in repr(model)


@pytest.mark.parametrize("row", [2, 4])
@pytest.mark.parametrize(
    ("value", "label"), [("#REF!", "#REF!"), ("#N/A", "#N/A"), ("=1+1", "#UNCALCULATED!")]
)
def test_a_row_of_error_values_is_rejected(read, row, value, label):
    rows = cells()
    rows[row] = [value] * 4
    with pytest.raises(bl.DataError, match=rf"Cells A{row + 1} \({label}\), B{row + 1}"):
        read(workbook(rows))
    assert read(workbook(rows), missing=[label]).loc[row + 1].isna().all()


def test_an_error_value_among_numbers_is_missing(read):
    rows = cells()
    rows[2][0] = "#DIV/0!"
    for content in (workbook(rows), CLEAN.replace("low,1", "#DIV/0!,1")):
        with pytest.warns(UserWarning, match=r"cells A3 \(#DIV/0!\)"):
            table = read(content)
        assert "42 individuals" in repr(bl.Model(COUNTS, table))
        with pytest.raises(bl.DataError, match="'group' is missing or infinite in row 3"):
            bl.Model(f"{COUNTS} + group", table)


def test_formula_values_are_read_only_if_calculated(tmp_path):
    def write_formulas(value):
        with xlsxwriter.Workbook(tmp_path / "assay.xlsx") as book:
            sheet = book.add_worksheet()
            for index, row in enumerate(cells()):
                sheet.write_row(index, 0, row)
            sheet.write_formula("C3", "=1+2", None, value)
        return bl.read_table(tmp_path / "assay.xlsx")

    assert write_formulas(3).to_dict("list") == TABLE
    with pytest.warns(UserWarning, match="C3 .*Open and save"):
        assert list(write_formulas(0)["dead"].isna()) == [False, True, False, False]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('g,dose,y\na,1,0\n",2,1\nb,3,2\n",4,3\nc,5,4\n', 3),
        ('dose,y,g\n1,0,a\n2,1,"\n3,2,"\n4,3,b\n5,4,c\n', 3),
        ('dose\ty\tg\n1\t0\ta\n2\t1\t"x\n3\t2\t5"\n4\t3\tb\n', 3),
        ('g,h,dose,y,z\na,b,1,0,7\n",",2,1,7\nc,d,3,1,7\n', 3),
        ('dose,y,g\n1,0,a\n2,1,b\n3,2,"\n', 4),
        ('sex,out,g\nm,dead,A\nf,alive,"\nm,dead,"\nf,dead,B\n', 3),
        ('dose,y,g,remark\n1,1,A,ok\n2,5,"\n4,9,"\n8,15,B\n', 3),
    ],
)
def test_a_stray_quotation_mark_is_located(read, text, line):
    with pytest.raises(bl.DataError, match=rf"(?i)line {line}\b.*stray quotation mark"):
        read(text)


def test_quoted_line_breaks_are_kept_and_ditto_marks_are_not_labels(read):
    note = "found dead\npale, thin, cold, wet"
    assert list(read(CLEAN.replace("low", f'"{note}"'))["group"]) == [note, note, "high", "high"]
    table = read(CLEAN.replace("low,1", '"""",1'))
    with pytest.raises(bl.DataError, match="'group' has a ditto mark in row 3"):
        bl.Model(f"{COUNTS} + group", table)


@pytest.mark.parametrize("separator", "\t;|")
def test_thousands_are_ambiguous_with_any_separator_but_the_comma(read, separator):
    text = "dose,y\n250,1\n500,2\n1.000,3\n2.000,5\n".replace(",", separator)
    with pytest.raises(bl.DataError, match="thousands separator in 2 rows"):
        read(text)
    assert list(read(text, decimal=",")["dose"]) == [250, 500, 1000, 2000]
    assert list(read(text.replace("250", "0.250"))["dose"]) == [0.25, 500, 1, 2]


def test_row_names_from_r(read):
    quoted = '"dose"\t"dead"\t"n"\n"1"\t0.5\t1\t10\n"2"\t2\t3\t10\n"3"\t8\t9\t12\n'
    expected = {"dose": [0.5, 2, 8], "dead": [1, 3, 9], "n": [10, 10, 12]}
    for text in (quoted, quoted.replace('"', ""), quoted.replace('"3"', '"top"')):
        assert read(text).iloc[:, 1:].to_dict("list") == expected
    with pytest.raises(bl.DataError, match="name"):
        read("dose,dead,n\n1,5,1,10\n2,5,3,10\n3,5,9,12\n")
