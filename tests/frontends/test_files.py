import argparse

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_breast_cancer
from sklearn.preprocessing import StandardScaler, maxabs_scale, normalize

from jaxconvex.frontends import files

X = np.array([[1.5, -2.25, 0.0], [0.25, 3.5, 7.0], [2.125, 0.0, 0.1], [3.5, -1.75, 1e-3]])
Y = [-1, 1, -1, 1]
HEADER = "height,weight,age,label\n"
ROWS = "1.5,-2.25,0,cat\n0.25,3.5,7,dog\n2.125,0,0.1,cat\n3.5,-1.75,1e-3,dog\n"
CLEAN = HEADER + ROWS
LIBSVM = "-1 1:1.5 2:-2.25\n+1 1:0.25 2:3.5 3:7\n-1 1:2.125 3:0.1\n1 1:3.5 2:-1.75 3:1e-3\n"
BOM = "\N{BYTE ORDER MARK}"


def load(*words, classes=True):
    parser = argparse.ArgumentParser()
    files.add_arguments(parser)
    return files.load(parser.parse_args(map(str, words)), classes=classes)


@pytest.fixture
def read(tmp_path):
    def read(content, options="", classes=True):
        path = tmp_path / "data"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path, "--scale", "none", *options.split(), classes=classes)

    return read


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
    "accents": lambda t: t.replace("cat", "cafe\u0301", 1).replace("cat", "caf\xe9"),
    "numeric labels": lambda t: t.replace("cat", "2").replace("dog", "1e1", 1).replace("dog", "10"),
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


def extra(row):
    return CLEAN.replace("2.125", f"{row}\n2.125")


@pytest.mark.parametrize(
    ("content", "cause", "option"),
    [
        ("My pets\n\n" + CLEAN, "row 1 ends at column 1", "--skip 2"),
        ("My pets,,,\n" + ROWS, "row 1 ends at column 1", "--skip 1"),
        ("a,title,with,commas\n" + CLEAN, "row 2, column 1", "--skip 1"),
        (CLEAN.replace(",", ";").replace(".", ","), "row 2, column 1 .*'1,5'", "--decimal ,"),
        (ROWS.replace(",", "\t").replace(".", ","), "row 1, column 1 .*'1,5'", "--decimal ,"),
        (extra("1,,3,cat"), "row 4, column 2 .'weight'. is empty", "--drop-rows 4"),
        (extra("1,2,3"), "row 4, column 4 .'label'. is empty", "--drop-rows 4"),
        (extra("1,2,3,cat,5"), "row 4 ends at column 5", "--drop-rows 4"),
        (extra("1,?,3,cat"), "row 4, column 2 .*'[?]'", "--drop-rows 4"),
        (extra("1,NaN,3,cat"), "row 4, column 2 .*'NaN'", "--drop-rows 4"),
        (extra("1,1e999,3,cat"), "row 4, column 2 .*'1e999'", "--drop-rows 4"),
        (extra("1,1_0,3,cat"), "row 4, column 2 .*'1_0'", "--drop-rows 4"),
        (extra("1,2,3,cow"), "3 classes .*'cow', in row 4", "--drop-rows 4"),
        ("1,?,3,cat\n" + ROWS, "row 1 has '[?]'", "--skip 1"),
        ("nan,inf,NA,?\n" + ROWS, "row 1 .* marks missing", "--skip 1"),
        ("# " + CLEAN.replace(",", " "), "more names than", "--skip 1"),
        ("0,1,2,3\n" + ROWS, "row 1 counts upwards", "--header yes"),
        ("400,450,500,y\n" + csv(X), "row 1 has 'y'", "--header yes"),
        (each_line(CLEAN, "id{i},{}"), "row 2, column 1", "--drop-column 1"),
        ("," + HEADER + each_line(ROWS, "{i},{}"), "column 1 has no name", "--drop-column 1"),
        (LIBSVM + "1 2:nan\n", "row 5 is not", "--drop-rows 5"),
        ("1 3:1 2:1\n" + LIBSVM, "row 1 is not", "--drop-rows 1"),
    ],
)
def test_the_option_that_an_error_names_mends_the_file(read, content, cause, option):
    with pytest.raises(ValueError, match=f"^[^\n]*{cause}[^\n]*{option}[^\n]*$"):
        read(content)
    x, y, _ = read(content, option)
    assert dense(x).tolist() == X.tolist()
    assert y.tolist() == Y


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", "", "no rows"),
        (",,\n", "", "no rows"),
        (HEADER, "", "a header but no rows"),
        ("1\n2\n", "", "only one column"),
        (CLEAN.replace("dog", "Cat"), "", "only the class 'cat'"),
        (extra('1,2,3,"cat\n1,2,3,cat"'), "", "row 4 opens a quote"),
        (CLEAN.replace("dog", "NA").replace("cat", "1"), "", "missing label 'NA' in row 3"),
        (extra('1,2,3,"cat'), "", "row 4 opens a quote"),
        (extra("1,2\x005,3,cat"), "", "row 4 holds a NUL"),
        (CLEAN.encode("utf-16"), "", "pass its --encoding"),
        (CLEAN, "--encoding klingon", "unknown encoding: klingon"),
        (CLEAN, "--decimal ,", "both --separator and --decimal"),
        (CLEAN, "--target kind", "'kind' is not a column .*'label'"),
        (CLEAN.replace("age", "label"), "--target label", "give --target a number"),
        (CLEAN, "--target age --drop-column 3", "both the --target and a --drop-column"),
        ("a,b\n1,2\n", "--drop-column a", "at least one feature"),
        (CLEAN, "--drop-rows 6", "not among the lines, 1 to 5"),
        (CLEAN, "--features 3", "--features is for LIBSVM"),
        (LIBSVM, "--target 1", "--target is for CSV"),
        (LIBSVM, "--features 2", "too few: it has 3"),
        ("1 1:1\n-1 40000000:1\n", "--scale standard", "pass --scale sparse"),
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
    with pytest.raises(ValueError, match="a classification --loss"):
        read(content, options, classes=False)


def test_the_notes_account_for_everything(read):
    notes = " ".join(read("title\n" + extra("?"), "--skip 1 --drop-rows 5 --drop-column 1").notes)
    for fact in ("4 rows and 2 features", "with a header", "'dog' became +1", "line 1, line 5"):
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
