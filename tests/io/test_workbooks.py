import datetime
import re
import zipfile

import openpyxl
import pytest
from samples import get_examples_by_name, get_public_data
from tabular import get_rows, import_file, parse_inputs, to_seconds

from traindeck import UserError

ROWS = [["size", "label"], *([index * 7 % 11 + 0.5, "ab"[index % 2]] for index in range(30))]


def write_workbook(path, merged_ranges=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell_range in merged_ranges:
            sheet.merge_cells(cell_range)
    book.save(path)
    return path


def test_merged_cells_give_every_row_the_value(tmp_path):
    rows = [
        ["Sales by region"],
        ["region", *ROWS[0]],
        *([f"r{index // 10}", *row] for index, row in enumerate(ROWS[1:])),
    ]
    path = write_workbook(tmp_path / "t.xlsx", ["A1:C1", "A3:A12", "A13:A22", "A23:A32"], data=rows)
    assert [cells[1] for _, cells in sorted(get_rows(import_file(path)).items())] == [f"r{n // 10}" for n in range(30)]


def test_opendocument_with_merged_cells(tmp_path):
    def make_row(index):
        region = f'<table:table-cell office:value-type="string" table:number-rows-spanned="10"><text:p>r{index // 10}'
        first = "<table:covered-table-cell/>" if index % 10 else f"{region}</text:p></table:table-cell>"
        return f'{first}<table:table-cell office:value-type="float" office:value="{index % 2}"/>'

    header = "".join(
        f'<table:table-cell office:value-type="string"><text:p>{name}</text:p></table:table-cell>'
        for name in ("region", "label")
    )
    rows = "".join(f"<table:table-row>{row}</table:table-row>" for row in (header, *map(make_row, range(30))))
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><office:body><office:spreadsheet><table:table table:name="data">'
            f"{rows}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    expected = {f"row {index + 2}": (str(index % 2), f"r{index // 10}") for index in range(30)}
    assert get_examples_by_name(import_file(tmp_path / "t.ods")) == expected


def test_excel_97_workbook():
    dataset = import_file(get_public_data("tables/ames.xls"), label_column="Central Air")
    assert sum(split.count for split in dataset.info.splits.values()) == 2_930


@pytest.mark.parametrize(
    "notes", [[["Author", "Date"], ["Ann", "May"]], [["Variable", "Label"], ["size", "In metres"], ["label", "Kind"]]]
)
def test_sheet_with_label_column_is_read_at_import_and_prediction(tmp_path, notes):
    path = write_workbook(tmp_path / "t.xlsx", Sheet1=notes, Sheet2=ROWS)
    dataset = import_file(path)
    assert len(get_examples_by_name(dataset)) == len(parse_inputs(dataset, path)) == 30


def test_sheet_setting_chooses_between_tables(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", north=ROWS, south=ROWS[:21])
    with pytest.raises(UserError, match=r"several sheets \(north, south\)\. Say which with sheet="):
        import_file(path)
    assert len(get_examples_by_name(import_file(path, sheet="South"))) == 20
    with pytest.raises(UserError, match="no sheet 'east'"):
        import_file(path, sheet="east")


def test_empty_fill_style_is_read(tmp_path):
    with (
        zipfile.ZipFile(write_workbook(tmp_path / "source.xlsx", data=ROWS)) as source,
        zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target,
    ):
        for name in source.namelist():
            target.writestr(name, re.sub(rb"<fill>.*?</fill>", b"<fill/>", source.read(name)))
    assert len(get_examples_by_name(import_file(tmp_path / "t.xlsx"))) == 30


@pytest.mark.parametrize("options", [{}, {"decimal": "comma"}])
def test_typed_number_keeps_its_value_beside_decimal_commas(tmp_path, options):
    rows = [[9.647 + index, f"7,{index}", "2,5" if index % 2 else 1.125, "ab"[index % 2]] for index in range(30)]
    path = write_workbook(tmp_path / "t.xlsx", data=[["typed", "written", "mixed", "label"], *rows])
    dataset = import_file(path, **options)
    assert [get_rows(dataset)[row] for row in (2, 3)] == [[9.647, 7, 1.125], [10.647, 7.1, 2.5]]
    assert parse_inputs(dataset, path).array[:2].tolist() == [[9.647, 7, 1.125], [10.647, 7.1, 2.5]]


def test_serial_among_date_cells_is_a_date(tmp_path):
    rows = [[datetime.datetime(2024, 1, index + 1, 6), "ab"[index % 2]] for index in range(30)]
    rows[1][0] = 45_600
    dataset = import_file(write_workbook(tmp_path / "t.xlsx", data=[["joined", "label"], *rows]))
    assert [get_rows(dataset)[row][0] for row in (2, 3)] == to_seconds("2024-01-01 06:00", "2024-11-04")


def test_damaged_workbook_is_named(tmp_path):
    (tmp_path / "t.xlsx").write_bytes(b"PK\3\4 and no more")
    with pytest.raises(UserError, match=r"t\.xlsx is not an Excel"):
        import_file(tmp_path / "t.xlsx")
