import argparse
import bz2
import gzip
import lzma
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_iris
from sklearn.preprocessing import StandardScaler, maxabs_scale, normalize

from jaxconvex.datafiles import options, reading

X = np.array([[1.5, -2.25, 0.0], [0.25, 3.5, 7.0], [2.125, 0.0, 0.1], [3.5, -1.75, 1e-3]])
Y = [-1, 1, -1, 1]
HEADER = "height,weight,age,label\n"
ROWS = "1.5,-2.25,0,cat\n0.25,3.5,7,dog\n2.125,0,0.1,cat\n3.5,-1.75,1e-3,dog\n"
CLEAN = HEADER + ROWS
LIBSVM = "-1 1:1.5 2:-2.25\n+1 1:0.25 2:3.5 3:7\n-1 1:2.125 3:0.1\n1 1:3.5 2:-1.75 3:1e-3\n"
BOM = "\N{BYTE ORDER MARK}"


def load(*words, classes=True):
    parser = argparse.ArgumentParser()
    options.add_arguments(parser)
    parser.add_argument("--loss")
    given = parser.parse_args(map(str, words))
    return reading.load(given, classes=classes and given.loss is None)


@pytest.fixture
def read(tmp_path):
    def read(content, options="", classes=True, name="data"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path, "--scale", "none", *shlex.split(options), classes=classes)

    return read


@pytest.fixture
def retry(read):
    """The faults in a refusal, its advice, and what following that advice reads."""

    def retry(content, options="", classes=True):
        with pytest.raises(ValueError, match=r"^[^\n]*\. To read it, add: [^\n]*$") as refusal:
            read(content, options, classes)
        faults, advice = str(refusal.value).split(". To read it, add: ")
        return faults, advice, read(content, f"{options} {advice}", classes)

    return retry


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


def each_line(text, template):
    return "".join(template.format(line, i=i) + "\n" for i, line in enumerate(text.splitlines()))


def csv(x):
    return "".join(",".join(map(repr, [*row, i % 2])) + "\n" for i, row in enumerate(x.tolist()))


HABITS = {
    "clean": lambda t: t,
    "semicolons": lambda t: t.replace(",", ";"),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "aligned by spaces": lambda t: each_line(t.replace(",", "   "), " {}"),
    "byte-order mark": lambda t: BOM + t,
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "blank rows": lambda t: "\n" + each_line(t, "{}\n  \n,,,"),
    "trailing separator": lambda t: each_line(t, "{},"),
    "one trailing separator": lambda t: t.replace("dog\n", "dog,\n", 1),
    "spaces": lambda t: each_line(t.replace(",", " , "), " {} "),
    "quotes": lambda t: each_line(t.replace(",", '", "'), '"{}"'),
    "case": lambda t: t.replace("cat", "CAT", 1).replace("dog", "Dog", 1),
    "full stop": lambda t: t.replace("dog", "dog.", 1),
    "accents": lambda t: t.replace("cat", "cafe\u0301", 1).replace("cat", "caf\xe9"),
    "numeric labels": lambda t: t.replace("cat", "2").replace("dog", "1e1", 1).replace("dog", "10"),
    "title": lambda t: "My pets, spring 2024\n\n" + t,
    "padded title": lambda t: "My pets,,,\n" + t,
    "comments": lambda t: "# From: 1, 2, 3, 4\n# by me\n" + t.replace("2.125", "# more\n2.125"),
    "footer": lambda t: t + "Source: the vet\n",
    "code fence": lambda t: f"```csv\n{t}```\n",
    "sep line": lambda t: "sep=:\n" + t.replace(",", ":"),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": lambda t: t.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": lambda t: re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', t),
    "single quotes": lambda t: each_line(t.replace(",", "','"), "'{}'"),
    "commas in single quotes": lambda t: t.replace("cat", "'cat, tame'"),
    "both quotes": lambda t: t.replace("cat", "'cat'").replace("dog", '"dog"'),
    "apostrophes": lambda t: t.replace("cat", "'tis cat's").replace("dog", "dog's"),
    "cells that span lines": lambda t: t.replace("cat", '"a\ncat"').replace("age", '"a\nb"'),
    "totals": lambda t: t + "Total:,-0.5,7.101,\n",
    "count of rows": lambda t: t + "(4 rows)\n",
    "decimal commas and spaces": lambda t: t.replace(",", " ").replace(".", ","),
    "bars in a text": lambda t: t.replace("cat", "cat|tame").replace("dog", "dog|tame"),
    "semicolons in a text": lambda t: t.replace("cat", "cat;tame").replace("dog", "dog;tame"),
    "commas in a cell that spans lines": lambda t: t.replace("cat", '"a, b, c,\ncat"'),
    "minus sign": lambda t: t.replace(",-", ",\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "bare"])
@pytest.mark.parametrize("habit", HABITS)
def test_a_table_as_people_save_it_gives_the_clean_result(read, habit, header):
    x, y, _ = read(HABITS[habit](header + ROWS))
    assert x.tolist() == X.tolist()
    assert y.tolist() == Y


@pytest.mark.parametrize(
    "text",
    [LIBSVM, BOM + LIBSVM.replace("\n", " \r\n\r\n"), "# about\n" + each_line(LIBSVM, "{} # {i}")],
)
def test_libsvm_stays_sparse(read, text):
    x, y, _ = read(text)
    assert x.toarray().tolist() == X.tolist()
    assert y.tolist() == Y


def test_libsvm_keeps_empty_rows_and_takes_a_width(read):
    x, y, _ = read("2.5\n" + LIBSVM, "--features 5", classes=False)
    assert x.toarray().tolist() == np.pad(X, ((1, 0), (0, 2))).tolist()
    assert y.tolist() == [2.5, *Y]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Rows,4\nFrom A, B, C, D, E\n" + CLEAN, "lines 1 and 2, as notes"),
        ("Body,,Other,\n" + CLEAN, "line 1, as notes"),
        (HEADER + "cm,kg,years,\n" + ROWS, "line 2, as notes"),
        (CLEAN.replace("2.125", HEADER + "2.125"), "line 4, as notes"),
        ("# " + CLEAN.replace(",", " "), "line 1, as notes"),
        ("4\n" + LIBSVM, "line 1, as the number of rows"),
        (CLEAN.replace("2.125", "# 9,9,9,cat\n2.125"), "line 4, as notes"),
        (CLEAN.replace("dog", "Dog.", 1), "Read 'Dog.' and 'dog' as one value in the target"),
        ("My 4 pets\n\n" + LIBSVM, "line 1, as notes"),
        ("a,title,with,commas\n" + CLEAN, "'commas / label'"),
        (
            CLEAN.replace("age", "age,notes").replace(",cat", ",,cat").replace(",dog", ",,dog"),
            "same",
        ),
        (HEADER + each_line(ROWS, "{i},{}"), "column 1, an identifier"),
        (HEADER + each_line(ROWS, "pet {i},{}"), "column 1, an identifier"),
        (HEADER.strip() + ",id\n" + each_line(ROWS, "{},{i}"), "column 5 ('id'), an identifier"),
        *[
            (f"{name},{HEADER}" + each_line(ROWS, "{i}7,{}"), "an identifier")
            for name in ("", "id", "ID", "index", "row.names", "Unnamed: 0", "pet_id", "PetId")
        ],
    ],
)
def test_what_is_plainly_not_data_is_left_out_and_said(read, content, note):
    x, y, notes = read(content)
    assert (dense(x).tolist(), y.tolist()) == (X.tolist(), Y)
    assert note in " ".join(notes)


@pytest.mark.parametrize(
    ("name", "cell", "given"),
    [("id", "{i}", "--keep-column id"), ("index", "{i}.5", ""), ("acid", "{i}", "")],
)
def test_a_column_that_is_no_identifier_is_a_feature(read, name, cell, given):
    x = read(f"{name},{HEADER}" + each_line(ROWS, cell + ",{}"), given).x
    assert x[:, 0].tolist() == [float(cell.format(i=i)) for i in range(4)]


@pytest.mark.parametrize("header", ["", "id," + HEADER])
def test_a_column_that_may_be_an_identifier_is_asked_about(read, retry, header):
    content = header + each_line(ROWS * 6, "{i}01,{}").replace("2301", "2201")
    faults, _, data = retry(content)
    assert "like an identifier" in faults and data.x.tolist() == X.tolist() * 6
    assert read(content, "--keep-column 1").x.shape == (24, 4)


@pytest.mark.parametrize(
    ("rows", "given", "expected"),
    [
        ('"1,234.5",1,a\n950,2,b', "", [1234.5, 950]),
        ('"1,234",0.5,a\n950,2,b', "", [1234, 950]),
        ("1.234,5;1;a\n950;2;b", "", [1234.5, 950]),
        ("1.234;0,5;a\n950;2;b", "", [1234, 950]),
        ("1\xa0234,5;1;a\n950;2;b", "", [1234.5, 950]),
        ("1,234;1;a\n950;2;b", "--decimal ,", [1.234, 950]),
        ("1,234;1;a\n950;2;b", "--decimal .", [1234, 950]),
        ("1.234\t1\ta\n9.500\t2\tb", "", [1.234, 9.5]),
        ("1.234\t1.5\ta\n950\t2\tb", "", [1.234, 950]),
        ("1.234\t1\ta\n950\t2\tb", "--decimal ,", [1234, 950]),
        ("1.234,1,a\n950,2,b", "", [1.234, 950]),
        ("(1.50),1,a\n2.5-,2,b", "", [-1.5, -2.5]),
        ("True,1,a\nFALSE,2,b", "", [1, 0]),
        ("-999,1,a\n-5,2,b", "", [-999, -5]),
    ],
)
def test_numbers_as_people_write_them(read, rows, given, expected):
    assert read(rows, given).x[:, 0].tolist() == expected


def test_a_header_of_numbers_is_told_from_the_rows(retry):
    faults, advice, data = retry("400,450,550,999\n" + csv(np.tile(X, (3, 1))))
    assert "far from those below" in faults and advice == "--header yes"
    assert data.x.tolist() == X.tolist() * 3


@pytest.mark.parametrize("header", ["colour,size,kind\n", ""])
def test_a_table_with_no_numbers_keeps_every_row(read, header):
    x, y, _ = read(header + "red,big,a\nblue,big,b\nblue,small,a\nred,small,b\n", "--one-hot")
    assert x.tolist() == [[0, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 1]]
    assert y.tolist() == [-1, 1, -1, 1]


def test_a_slip_in_the_positive_label_does_not_join_the_rest(retry):
    faults, advice, data = retry("1,setosa\n5,other\n3,setossa\n2,setosa\n", "--positive setosa")
    assert "'setossa'" in faults and advice == "--drop-rows 3"
    assert data.y.tolist() == [1, -1, 1]


MEASURES = np.random.default_rng(0).uniform(1, 9, (30, 3)).round(2)
NUMBERED = "id,a,b,y\n" + "".join(f"{i},{a},{b},{y}\n" for i, (a, b, y) in enumerate(MEASURES))


def summary(label, statistic):
    return ",".join([label, *map(str, statistic(MEASURES, axis=0).round(2))]) + "\n"


@pytest.mark.parametrize("names", [False, True])
@pytest.mark.parametrize(
    "footer",
    [
        summary("", np.sum),
        summary("All", np.sum),
        summary("Gesamt", np.sum),
        summary("Total (n=30)", np.sum),
        summary("Total", np.sum) + summary("Mean", np.mean),
        summary("Mean", np.mean) + summary("SD", np.std) + summary("Max", np.max),
    ],
)
def test_summaries_are_known_by_their_numbers(read, footer, names):
    table = re.sub(r"\n(?=\d)", "\nplot ", NUMBERED) if names else NUMBERED
    x, y, notes = read(table + footer, classes=False)
    assert np.c_[x, y].tolist() == MEASURES.tolist()
    assert "as a summary" in " ".join(notes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (NUMBERED + "Pooled,1.5,2.5,3.5\n", "numbers the rows, but has 'Pooled'"),
        (NUMBERED + ",1.5,2.5,3.5\n", "numbers the rows, but has ''"),
        (NUMBERED + "Total,1.5,2.5,3.5\n", "could mark a summary"),
        (NUMBERED + summary("30", np.sum), "summarise the rows above"),
    ],
)
def test_a_row_that_may_be_a_summary_is_asked_about(retry, content, cause):
    faults, advice, (x, y, _) = retry(content, classes=False)
    assert cause in faults and advice == "--drop-rows 32"
    assert np.c_[x, y].tolist() == MEASURES.tolist()


def test_a_last_row_that_only_resembles_a_summary_is_kept(read):
    grades = "grade,a,y\n" + "good,1,5\npoor,3,1\n" * 9 + "average,2,3\n"
    assert read(grades, "--one-hot", classes=False).y.tolist() == [5, 1] * 9 + [3]


def test_a_rank_is_not_a_comment(read):
    x, y, _ = read("rank,a,y\n" + "# 1,1.5,a\ntop,2.5,b\n" * 2, "--one-hot")
    assert (x.tolist(), y.tolist()) == ([[1, 0, 1.5], [0, 1, 2.5]] * 2, Y)


def test_codes_that_differ_in_case_are_kept_apart(read):
    content = "gene,sex,y\n" + "AA,Male,1\nAa,male,2\naa,female,3\n" * 2
    x, _, notes = read(content, "--one-hot", classes=False)
    assert x.tolist() == [[1, 0, 0, 0, 1], [0, 1, 0, 0, 1], [0, 0, 1, 1, 0]] * 2
    assert "Read 'Male' and 'male' as one value in column 2 ('sex')." in notes
    assert read(content, "--one-hot --target gene --positive Aa").y.tolist() == [-1, 1, -1] * 2


def test_the_comment_mark_of_savetxt_is_not_part_of_a_name(read):
    data = read("# " + CLEAN, "--target height --drop-column label", classes=False)
    assert data.y.tolist() == X[:, 0].tolist()


def test_an_address_may_span_lines(read):
    content = 'a,address,y\n1,"1 High St, Leeds,\nUK",a\n2,York,b\n'
    assert read(content, "--drop-column address").x.tolist() == [[1], [2]]


def test_a_far_index_costs_no_memory(read):
    x, _, notes = read("1 1:1 7:2\n-1 10000000:3\n1 7:4\n")
    assert x.toarray().tolist() == [[1, 2, 0], [0, 0, 3], [0, 4, 0]]
    assert "Left out the 9,999,997 columns that no row uses." in notes


def extra(row):
    return CLEAN.replace("2.125", f"{row}\n2.125")


@pytest.mark.parametrize(
    ("content", "cause", "option"),
    [
        ("My, pets\n" + ROWS, "a title, or a header that does not fit", "--skip 1"),
        ("my " + CLEAN.replace(",", " "), "a header that does not fit", "--skip 1"),
        (extra("12 kg,3 kg,4 kg,"), "such as '12 kg'", "--drop-rows 4"),
        (extra('"2,125",1,3,cat'), "row 4, such as '2,125'", "--drop-rows 4"),
        (extra("-999,1,3,cat"), "missing ('-999') in row 4", "--drop-incomplete"),
        (extra("1,,3,cat"), "row 4, in column 2 ('weight')", "--drop-incomplete"),
        (extra("1,2,3"), "row 4, in column 4 ('label')", "--drop-incomplete"),
        (extra("1,2,3,?"), "row 4, in column 4 ('label')", "--drop-incomplete"),
        *[
            (extra(f"1,{mark},3,cat"), f"missing ({mark!r}) in row 4", "--drop-incomplete")
            for mark in ("?", "NA", "NaN", "n/a", "#N/A", "NULL", "None", "-", "inf")
        ],
        (extra("1,2,3,cat,5"), "more than 4 cells in row 4", "--drop-rows 4"),
        (extra("1,1e999,3,cat"), "row 4, such as '1e999'", "--drop-rows 4"),
        (extra("1,1_0,3,cat"), "row 4, such as '1_0'", "--drop-rows 4"),
        ("1,?,3,cat\n" + ROWS, "in row 1", "--drop-incomplete"),
        (",2,3,cat\n" + ROWS, "in row 1", "--drop-incomplete"),
        (HEADER + "?,?,?,cat\n" + ROWS, "in row 2", "--drop-incomplete"),
        ("0,1,2,3\n" + ROWS, "row 1 counts upwards", "--header yes"),
        ("400,450,500,y\n" + csv(X), "row 1 has 'y'", "--header yes"),
        (each_line(CLEAN, "id{i},{}"), "4 different texts", "--drop-column id0"),
        ("," + HEADER + each_line(ROWS, "7,{}"), "column 1 has no name", "--drop-column 1"),
        (",0,1,2,3\n" + each_line(ROWS, "{i},{}"), "counts upwards", "--header yes"),
        (HEADER.strip() + ",by\n" + each_line(ROWS, "{},me"), "only the class", "--drop-column by"),
        (CLEAN.replace("label", "label,my notes"), "4 of the 4 rows", "--drop-column 'my notes'"),
        (LIBSVM + "1 2:nan\n", "row 5 cannot be read", "--drop-rows 5"),
        ("1 3:1 2:\n" + LIBSVM + "x\n1 a:1\n", "3 rows (1, 6 and 7)", "--drop-rows 1,6,7"),
    ],
)
def test_the_advice_in_an_error_mends_the_file(retry, content, cause, option):
    faults, advice, (x, y, _) = retry(content)
    assert cause in faults
    assert advice == option
    assert dense(x).tolist() == X.tolist()
    assert y.tolist() == Y


def passengers(n=60):
    lines = ["Passenger list", "survived,name,sex,age,ticket,cabin,port", ",,,years,,,"]
    for i in range(n):
        sex = "female" if i % 3 else "male"
        age = "" if i % 10 == 0 else 20 + i
        ticket = 1000 + i if i % 5 > 1 else f"PC {i}"
        cabin = "" if i % 4 else "C85"
        port = ("St John's", "Cork", "St John's", "Cherbourg")[i % 4]
        lines.append(f'{i % 2},"Doe, No. {i}",{sex},{age},{ticket},{cabin},{port}')
    return "\n".join(lines)


def test_one_refusal_lists_every_fault_and_one_retry_mends_them(retry):
    faults, advice, (x, y, notes) = retry(passengers())
    for fault in ("'name'", "'ticket'", "'cabin'", "'sex'", "3 classes"):
        assert fault in faults
    assert "6 rows (4, 14, 24, 34, 44 and 54)" in faults
    assert shlex.split(advice) == [
        *("--drop-column", "cabin", "--drop-column", "ticket", "--drop-column", "name"),
        *("--one-hot", "--drop-incomplete", "--positive", "St John's"),
    ]
    kept = [i for i in range(60) if i % 10]
    assert x.tolist() == [[i % 2, i % 3 > 0, i % 3 == 0, 20 + i] for i in kept]
    assert y.tolist() == [-1 if i % 2 else 1 for i in kept]
    assert "One-hot encoded column 3 ('sex') as 2 features ('female' and 'male')." in notes
    assert any("incomplete 6 rows" in note for note in notes)


def test_very_many_faults_are_summarised(retry, read):
    faults, _, data = retry(CLEAN + "1,?,3,cat\n2,2,2,dog\n" * 500)
    assert "500 rows (6, 8, " in faults and "480 more" in faults and len(data.y) == 504
    for content in (CLEAN + "1,2,3,cat,5\n2,2,2,dog\n2,2,2,dog\n" * 300, LIBSVM + "1 x\n" * 300):
        with pytest.raises(ValueError, match=r"^(?!.*add:).{,600}$"):
            read(content)


def test_advice_that_is_not_enough_says_so(read):
    with pytest.raises(ValueError, match=r"--drop-incomplete is not enough.* only the class 'a'"):
        read("x,y\n1,a\n2,a\n?,b\n")


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_iris_as_pandas_saves_it(retry, index, named):
    iris = load_iris(as_frame=True)
    frame = iris.frame.assign(target=iris.target_names[iris.target]) if named else iris.frame
    _, _, (x, y, _) = retry(frame.to_csv(index=index))
    assert x.tolist() == iris.data.to_numpy().tolist()
    assert y.tolist() == [1] * 50 + [-1] * 100


@pytest.mark.parametrize("classes", [True, False])
def test_three_classes_are_never_sent_to_another_loss(retry, classes):
    faults, advice, data = retry("1,2,-a\n3,1,b\n2,5,c\n" * 2, classes=classes)
    assert advice == "--positive=-a" and "regression" not in faults
    assert data.y.tolist() == [1, -1, -1] * 2


@pytest.mark.parametrize("content", ["1,0.5\n3,1.5\n2,-4\n5,7\n", "0.5 1:1\n1.5\n-4\n7 1:2\n"])
def test_quantities_are_sent_to_a_regression_loss(retry, content):
    _, advice, data = retry(content)
    assert advice == "--loss absolute"
    assert data.y.tolist() == [0.5, 1.5, -4, 7]


def test_positive_chooses_the_class(read):
    assert read(CLEAN, "--positive CAT").y.tolist() == [1, -1, 1, -1]
    assert read("1 1:1\n2 1:2\n+2.0 2:1\n3 1:1\n", "--positive 2").y.tolist() == [-1, 1, 1, -1]


def test_na_can_be_a_class(read):
    assert read("x,y\n1,NA\n2,EU\n").y.tolist() == [1, -1]
    assert read("x,y\n1,NA\n2,EU\n3,AS\n", "--positive NA").y.tolist() == [1, -1, -1]


def test_a_missing_label_does_not_join_the_rest(retry):
    _, advice, data = retry("x,y\n1,a\n2,b\n3,?\n4,c\n", "--positive a")
    assert advice == "--drop-incomplete"
    assert data.y.tolist() == [1, -1, -1]


def test_a_multi_label_file_sets_one_label_against_the_rest(retry):
    faults, advice, (x, y, _) = retry("1,2 1:0.5 2:2\n0,2 2:-1\n1,2 1:1\n2 1:3\n")
    assert "multi-label" in faults and advice == "--positive 1"
    assert x.toarray().tolist() == [[0.5, 2], [0, -1], [1, 0], [3, 0]]
    assert y.tolist() == [1, -1, 1, -1]


def test_one_hot_takes_digits_and_none_for_categories_among_words(read):
    content = "doors,pets,y\n" + "2,none,a\n4,cat,b\nmore,Cat,a\n" * 30
    x = read(content, "--one-hot --drop-incomplete").x
    assert x.tolist() == [[1, 0, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 1, 1, 0]] * 30


@pytest.mark.parametrize(
    ("distinct", "cause"), [(12_000, "12,000 different texts"), (6000, "72,000,000 entries")]
)
def test_one_hot_refuses_to_fill_the_memory(read, distinct, cause):
    content = "user,x,y\n" + "".join(f"u{i % distinct},{i},{i % 2}\n" for i in range(12_000))
    with pytest.raises(ValueError, match=f"{cause}.*--drop-column"):
        read(content, "--one-hot")


@pytest.mark.parametrize("content", [CLEAN, LIBSVM], ids=["csv", "libsvm"])
@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files(read, suffix, module, content):
    packed = module.compress(content.encode())
    x, y, _ = read(packed, name=f"data.{suffix}")
    assert (dense(x).tolist(), y.tolist()) == (X.tolist(), Y)
    for corrupt in (packed[:-9], packed[:12] + b"\xff" * 9 + packed[21:], content):
        with pytest.raises(ValueError, match=r"^(?!.*encoding).*cannot decompress"):
            read(corrupt, name=f"data.{suffix}")


@pytest.mark.parametrize(
    ("first", "base", "row"), [("0:5", 0, [5, 0, 0]), ("0:0", 0, [0, 0, 0]), ("1:5", 1, [5, 0])]
)
def test_the_notes_give_the_index_base(read, first, base, row):
    x, _, notes = read(f"1 {first}\n-1 2:1\n")
    assert x.toarray()[0].tolist() == row
    assert f"Indices count from {base}" in " ".join(notes)


def test_only_what_a_file_needs_is_imported(tmp_path):
    (tmp_path / "data.csv").write_text(CLEAN)
    code = f"""
import argparse, sys, types
package = sys.modules["jaxconvex"] = types.ModuleType("jaxconvex")  # Without its own imports.
package.__path__ = {sys.modules["jaxconvex"].__path__!r}
from jaxconvex.datafiles import options, reading
parser = argparse.ArgumentParser()
options.add_arguments(parser)
reading.load(parser.parse_args(["data.csv"]), classes=True)
assert not set(sys.modules) & set(["pandas", "scipy", "sklearn"])
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", "", "no rows"),
        (",,\n", "", "no rows"),
        (HEADER, "", "a header but no rows"),
        ("1\n2\n", "", "only one column"),
        (CLEAN.replace("dog", "Cat"), "", "only the class 'cat'"),
        (CLEAN.replace("dog", "NA").replace("cat", "1"), "", "missing .* in 2 rows .3 and 5."),
        (extra("1,2\x005,3,cat"), "", "text among the numbers of column 2"),
        (extra('1,2,3,"cat'), "", "a quote seems not to be closed in row 4"),
        (extra('1,2,3,"cat\n1,2,3,cat"'), "", "a quote seems not to be closed in row 4"),
        ("x,z,y\n1,5,2,5,a\n3,5,4,5,b\n", "", "a header that does not fit"),
        ("id,y\n1,a\n2,b\n", "", "column 1 .'id'., an identifier"),
        (CLEAN.encode("utf-16"), "", "pass its --encoding"),
        (CLEAN, "--encoding klingon", "unknown encoding: klingon"),
        (CLEAN, "--decimal ,", "both --separator and --decimal"),
        (CLEAN, "--target kind", "'kind' is not a column: .*'label'"),
        (CLEAN.replace("age", "label"), "--target label", "give --target a number"),
        (CLEAN, "--target age --drop-column 3", "is empty or a --drop-column"),
        ("a,b\n1,2\n", "--drop-column a", "a target and a feature must be left"),
        (CLEAN, "--drop-rows 6", "not among the lines, 1 to 5"),
        ("x,z,y\n" + "1.5 kg,1,a\n2 kg,5,b\n" * 2, "--one-hot", "holds units.*'1.5 kg'"),
        ("Heights, ages\n170,60,a\n150,20,b\n", "", "could be a title"),
        ("1,x,a\nx,2,b\n", "--header no", "no row of data is left"),
        ("1,2,3\n", "--header yes", "no row of data is left"),
        (CLEAN, "--features 3", "--features is for LIBSVM"),
        (CLEAN, "--positive cow", "'cow' is not a label: .*'cat' and 'dog'"),
        ("x;y\n1,200;a\n950;b\n", "", "a decimal mark or a thousands mark"),
        ("x;y\n1.200;a\n950;b\n", "", "a decimal mark or a thousands mark"),
        ("x\ty\n1.024\ta\n199\tb\n", "", "a decimal mark or a thousands mark"),
        (CLEAN + "age,weight,height,label\n" + ROWS, "", "row 6 is a second header"),
        ("x,y\n" + "1,Y\n2,y\n3,N\n" * 2, "", "differ only in case"),
        ("1 qid:1\n0 qid:1\n", "", "no row has a feature"),
        ("2\n1 1:1\n2 1:3\n", "", "could count the rows.*--skip 1"),
        ("0,1,label\n" + "1.5,2,a\n3,0.5,b\n" * 3, "", "'label'.*--header yes$"),
        ("x,z,y\n1,,a\n,2,b\n", "--drop-incomplete", "every row lacks a value"),
        ("1,2 1:1\n0,2 1:2\n", "--positive 2", "multi-label file needs a --positive"),
        (LIBSVM, "--one-hot", "--one-hot is for CSV"),
        (LIBSVM, "--target 1", "--target is for CSV"),
        (LIBSVM, "--features 2", "too few: it has 3"),
        (LIBSVM, "--features 10000000", "9,999,997 empty columns, past the limit"),
        (LIBSVM + "1 3:1 2:1\n", "", "sorted and unique"),
        (LIBSVM + "1 3:1e999\n", "", "too large"),
        ("1 1:1\n-1 90000:1\n" * 300, "--scale standard", "add: --scale sparse"),
    ],
)
def test_bad_input_names_its_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, options)


def test_missing_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"cannot read .*absent\.csv"):
        load(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match="--target needs a DATA file"):
        load("--target", "1")


def test_options_choose_the_target_the_encoding_and_the_separator(read):
    content = CLEAN.replace(",", ":").encode("utf-16")
    options = "--encoding utf-16 --separator :"
    x, y, _ = read(content, options + " --target Weight --drop-column label", classes=False)
    assert (x.tolist(), y.tolist()) == (X[:, ::2].tolist(), X[:, 1].tolist())
    with pytest.raises(ValueError, match=r"needs numbers.* add: --positive cat"):
        read(content, options, classes=False)


def test_the_notes_account_for_everything(read):
    notes = " ".join(read("title\n" + extra("?"), "--skip 1 --drop-rows 5 --drop-column 1").notes)
    for fact in ("4 rows and 2 features", "with a header", "'dog' became +1", "lines 1 and 5"):
        assert fact in notes
    assert "Left out column 1 ('height')" in notes


def test_the_default_is_breast_cancer_scaled_as_scikit_learn_does():
    x, y = load_breast_cancer(return_X_y=True)
    data = load()
    np.testing.assert_allclose(data.x, normalize(StandardScaler().fit_transform(x)), atol=1e-13)
    assert data.y.tolist() == (2 * y - 1).tolist()


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_standard_scaling_ignores_units_and_constant_columns(read, size):
    x = read(csv(np.c_[X * size, np.full(4, 0.1)]), "--scale standard").x
    expected = np.c_[normalize(StandardScaler().fit_transform(X)), np.zeros(4)]
    np.testing.assert_allclose(x, expected, atol=1e-14)


def test_a_row_at_the_mean_stays_zero(read):
    x = read(csv(np.array([[0.1], [0.2], [0.3]])), "--scale standard").x
    assert x.tolist() == [[-1], [0], [1]]


def test_sparse_scaling_keeps_zeros(read, tmp_path):
    x = sparse.random(30, 8, density=0.2, random_state=0, format="csr")
    dump_svmlight_file(x, np.arange(30) % 2, str(tmp_path / "svm"))
    scaled, expected = load(tmp_path / "svm", "--scale", "sparse").x, normalize(maxabs_scale(x))
    assert scaled.nnz == x.nnz
    np.testing.assert_allclose(scaled.toarray(), expected.toarray())
    from_table = read(csv(x.toarray()), "--scale sparse --header no").x
    np.testing.assert_allclose(from_table, expected.toarray())
