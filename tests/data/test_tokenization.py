import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidaf.data.diagnostics import find_data_warnings
from bidaf.data.readers import read_questions
from bidaf.data.split import UNALIGNED_INDEX
from bidaf.errors import UserError
from tests.helpers import make_question, make_split

TEXT = st.text(
    st.sampled_from("ab Z.,'-(\n\t\u00a0\u0301\u200b\u3000😀ß1$\x1c") | st.characters(codec="utf-8")
)


@given(TEXT)
def test_tokenize_any_context_gives_slices_of_it(context):
    split = make_split(make_question(context))
    length = split.context_length[0]
    slices = [split.get_span_text(0, position, position) for position in range(1, length + 1)]
    assert slices == [split.words[word] for word in split.tokens[:length]]
    assert "".join(slices) == "".join(context.split())


@given(TEXT, TEXT, TEXT)
def test_tokenize_answer_maps_to_overlapping_tokens(prefix, inner, suffix):
    answer = f"x{inner}y"
    split = make_split(make_question(prefix + answer + suffix, answer, len(prefix)))
    char_start, char_end = split.get_char_offsets(0, *split.spans[0])
    assert char_start <= len(prefix) and char_end >= len(prefix + answer)
    assert len(split.contexts[0][char_start : len(prefix)].split()) <= 1


def test_tokenize_wrong_offsets_are_realigned_or_excluded_with_warning():
    context = "The tower was built by Ann Lee in 1901."
    split = make_split(
        make_question(context, "Ann Lee", 25, id="near"),
        make_question(context, "Bob", 3, id="absent"),
        make_question(context, "The", id="first"),
    )
    assert split.get_span_text(0, *split.spans[0]) == "Ann Lee"
    assert split.spans[1:].tolist() == [[UNALIGNED_INDEX] * 2, [1, 1]]
    moved, unaligned, _, _, shared = find_data_warnings({"train": split, "dev": split}, 400, {})
    assert "near" in moved and "absent" in unaligned and "3 questions are in train too" in shared


def test_tokenize_german_spans_contain_answers(real_data_directory):
    questions = read_questions(real_data_directory / "squad/xquad.de.json", labelled=True)
    split = make_split(*questions, language="de")
    actual = [split.get_span_text(row, *span) for row, span in enumerate(split.spans)]
    assert all(
        question.answers[0].text.strip() in text
        for question, text in zip(questions, actual, strict=True)
    )


def test_tokenize_unknown_language_is_rejected():
    with pytest.raises(UserError, match=r"data\.language.*klingon"):
        make_split(make_question("a"), language="klingon")
