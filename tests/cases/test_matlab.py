"""The arithmetic of MATPOWER's case files. The expected values are those of GNU Octave 10."""

import random

import numpy as np
import pytest

from gridsentry.base.errors import InputError
from gridsentry.cases.grids.matlab import read_fields

START = "a = [1 2 3; 4 5 6];\n"
EXPRESSIONS = {
    "50/3": [[50 / 3]],
    "[1 -2, 1 - 2, 1-2 + 3]": [[1, -2, -1, 2]],
    "[12/sqrt(4) (3) -pi +1]": [[6, 3, -np.pi, 1]],
    "[a(1, 2) (2) a(2, 3 -1) (1 -2)]": [[2, 2, 5, -1]],
    "[-2^2, 2^-1, 2^3^2, 2*-3, 8/4/2, 1 - -1]": [[-4, 0.5, 64, -6, 1, 2]],
    "[1d3 1.e-1 .5 5. -Inf]": [[1000, 0.1, 0.5, 5, -np.inf]],
    "6./a(1, :).^2": [[6, 1.5, 6 / 9]],
    "[a' a.']": [[1, 4, 1, 4], [2, 5, 2, 5], [3, 6, 3, 6]],
    "a * a'": [[14, 32], [32, 77]],
    "a - [1 2 3]": [[0, 0, 0], [3, 3, 3]],
    "[1, 2, ... a comment ]\n 3\n\n 4 5 6; % [ it's\n]": [[1, 2, 3], [4, 5, 6]],
    "[1:3, 5:-2:1, 1:0, 1 + 1:3, numel(0:0.1:0.3)]": [[1, 2, 3, 5, 3, 1, 2, 3, 4]],
    "[a(end), a(end, 1), a(1, end - 1), a(min(end, 9)), a(min(end, 9), 1)]": [[6, 4, 2, 6, 4]],
    "[a(:)', a([2 3]), a(a > 4)']": [[1, 4, 2, 5, 3, 6, 4, 2, 5, 6]],
    "a(a(:, 1) == 4 & ~isinf(a(:, 2)), [3 1])": [[6, 4]],
    "[find(a > 2)', size(a), size(a, 2), length(a), isempty([])]": [[2, 4, 5, 6, 2, 3, 3, 3, 1]],
    "[sum(a), sum(sum(a)), max(a(1, :)), max(a(1, :), 2), true + true]": [[5, 7, 9, 21, 3, 2, 2, 3, 2]],
    "[round([2.5 -2.5]), tand(45), acosd(0.5), tan(acos(0.8))]": [[3, -3, 1, 60, 0.75]],
    "[zeros(2, 1), ones(2), ones(size(a))]": [[0, 1, 1, 1, 1, 1]] * 2,
}
STATEMENTS = {
    "b = a; b(1, :) = 0;": [[1, 2, 3], [4, 5, 6]],
    "a(:, [1 3]) = a(:, [3 1]);": [[3, 2, 1], [6, 5, 4]],
    "a(:, 2) = [7 8]; a(a == 1) = 9;": [[9, 7, 3], [4, 8, 6]],
    "a(end + 1, 2) = 7;": [[1, 2, 3], [4, 5, 6], [0, 7, 0]],
    "a(1, :) = []; a(:, 2) = [];": [[4, 6]],
    "a = [a; a(1, :)]; a(find(a(:, 1) > 9), 1) = 0;": [[1, 2, 3], [4, 5, 6], [1, 2, 3]],
    "s.x = 2; t = s; s.x = 3; a = t.x;": [[2]],
    "if 0, a = 1; elseif a(1) == 1, a = 2; else a = 3; end": [[2]],
    "if a > 1\n if 1, a = 1; end\n for k = 1:2, a = foo; end\nelse a = 3;\nend": [[3]],
    "%{\na = 1;\n%{\n%}\na = 2;\n%}\na = 3; % a = 4;": [[3]],
    "b = '; a = 1; %['; c = {'it''s ]', \"a = 2\"}; a = 3;": [[3]],
    "b = fieldnames(struct()); fprintf('%d', []); clc; for k = 1:2, c(k) = k; end; a = 3;": [[3]],
    "define_constants; a = [PD BR_STATUS ANGMIN PF PC1 MU_PMAX NCOST];": [[3, 11, 12, 14, 11, 22, 4]],
    "[b, b, b, b, b, b, b, b, b, b, b, a] = idx_brch;": [[14]],
}


def bus_of(text):
    return read_fields(text, ["bus"])["bus"]


@pytest.mark.parametrize(("expression", "expected"), EXPRESSIONS.items())
def test_expressions(expression, expected):
    np.testing.assert_allclose(bus_of(f"{START}mpc.bus = {expression};"), np.array(expected, float), strict=True)


@pytest.mark.parametrize(("statements", "expected"), STATEMENTS.items())
def test_statements(statements, expected):
    np.testing.assert_array_equal(bus_of(f"{START}{statements}\nmpc.bus = a;"), np.array(expected, float), strict=True)


def test_random_arithmetic_equals_pythons():
    draw = random.Random(0)

    def term(depth):
        if not depth:
            return draw.choice(["", "-"]) + f"{draw.uniform(1, 9):.3f}"
        space = draw.choice(["", " "])
        joined = f"{term(depth - 1)}{space}{draw.choice('+-*/')}{space}{term(draw.randrange(depth))}"
        return draw.choice(["{}", "({})", "-abs({})^2"]).format(joined)

    terms = [term(3) for _ in range(200)]
    expected = [eval(one.replace("^", "**")) for one in terms]
    np.testing.assert_allclose(bus_of(f"mpc.bus = [{' '.join(terms)}]")[0], expected)


@pytest.mark.parametrize(
    "text",
    [
        "function grid = a\nmpc.bus = 2; grid.bus = 1;\nend",
        "function [baseMVA, bus] = a\nbus = 1;",
        "function [mpc] = a()\nmpc = struct(); mpc.bus = 1;\nreturn;\nmpc.bus = 2;",
        "function mpc = a\nmpc.bus = 1;\nfunction mpc = helper\nmpc.bus = 2;",
        "grid.bus = 1; grid.gencost(:, 5) = polyfit(x, y, 2);",
    ],
)
def test_the_case_is_what_the_function_returns(text):
    assert bus_of(text).tolist() == [[1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mpc.bus(:, 1) = rand(2, 1);", "line 3, .*`rand`"),
        ("k = input('k');\nmpc.bus = mpc.bus * k;", "line 3, `k = input"),
        ("mpc = ext2int(mpc);", "line 3, .*`ext2int`"),
        ("[x, mpc] = deal(1, 2);", "line 3"),
        ("[x, mpc.bus] = size(a);", "line 3"),
        ("mpc.('bus')(1) = 2;", "line 3"),
        ("mpc(1).bus = 2;", "line 3"),
        ("mpc.bus /= 2;", "line 3"),
        ("mpc.bus(1)++;", "line 3"),
        ("convert_units;", "line 3, `convert_units`: it could change the case"),
        ("eval('mpc.bus = 2');", "line 3.*never run"),
        ("load other.mat", "line 3.*never run"),
        ("for k = 1:2\n  mpc.bus(k) = 0;\nend", "line 4, .*depends on line 3, `for k = 1:2`"),
        ("for k = 1:2 mpc.bus(k) = 0; end", "line 3"),
        ("k = 1; for k = 1:2, end\nmpc.bus(k) = 0;", "line 3"),
        ("if nargin\nelse\n  mpc.bus = 0;\nend", "line 5, .*depends on line 3"),
        ("if nargin, return; end\nmpc.bus = 0;", "line 3, `return`"),
        ("mpc.bus = sqrt(-a);", "line 3, .*not a real number"),
        ("mpc.bus = 2i;", "line 3"),
        ("mpc.bus = a / a;", "line 3"),
        ("mpc.bus = a(3, 1);", "the index 3 is beyond the last, 2"),
        ("mpc.bus(0, 1) = 1;", "not a whole number from 1"),
        ("mpc.bus(:, 1:2) = [1 2 3 4];", "1 by 4 numbers into 2 by 2 places"),
        ("mpc.bus = [1 2 ...\n 3 % a\n%{\n%}\n 4 5\n];", "line 7, `4 5`: this row has 2 numbers, and the first has 3"),
        ("mpc.bus = [\n1 2\n3 4O\n];", "line 5, `3 4O`"),
        ("mpc.bus = [\n1 2\n3", "line 3 is never closed"),
        ("mpc.bus = 1];", "Line 3 closes a bracket too many"),
        ("mpc.bus = " + "(" * 500 + "1" + ")" * 500, "line 3"),
        ("mpc.bus = zeros(1e6);", "line 3.*Too many numbers"),
        ("mpc.bus = (1:1e5)' + (1:1e5);", "Too many numbers"),
        ("mpc.bus(1e6, 1e6) = 1;", "Too many numbers"),
        ("b = zeros(4000);" + "c = b;" * 20, "Too many numbers worked out"),
    ],
    ids=lambda text: text[:30],
)
def test_what_could_change_the_case_is_refused_by_line(text, message):
    with pytest.raises(InputError, match=message):
        bus_of(f"{START}mpc.bus = a;\n{text}")
