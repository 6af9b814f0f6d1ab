import pytest

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo.text import check_inferred_tuples, strip_payloads


@pytest.mark.parametrize(
    "line",
    [
        "c = f32[9000,9000] constant /* values */ ({...})",
        "c = f32[9000,9000] constant // values\n ({...})",
        "c = f32[9000,9000] constant({ /* ) */ ...})",
        "c = f32[] custom-call(), /* its */ literal /* values */ = f32[9000,9000] {...}",
    ],
)
def test_a_constant_is_removed_despite_comments_around_it(line):
    stripped = strip_payloads(line)
    assert "..." not in stripped
    assert stripped.count("\n") == line.count("\n")


def test_comment_marks_inside_a_string_are_kept():
    line = 'a = f32[] negate(b), metadata={source_file="//a/*b.py"}'
    assert strip_payloads(line) == line


@pytest.mark.parametrize(
    ("step", "passes", "fails", "cause"),
    [
        ("t{1} = tuple(t{0})", 80, 81, "over 80 deep"),
        ("%u{0} = copy(%t{0})\n%t{1} = tuple(%u{0})", 80, 81, "over 80 deep"),
        ("t{1} = tuple(t{0}, t{0})", 8, 30, "more elements than the text"),
    ],
)
def test_tuples_without_shapes_are_bounded_before_they_are_parsed(step, passes, fails, cause):
    def text(count):
        return "\n".join(step.format(number, number + 1) for number in range(count))

    check_inferred_tuples(text(passes))
    with pytest.raises(InputError, match=cause):
        check_inferred_tuples(text(fails))
