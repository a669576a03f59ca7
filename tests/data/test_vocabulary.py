from bidaf.data.vocabulary import Vocabulary
from tests.helpers import make_question, make_split


def test_vocabulary_max_answer_follows_training_answers():
    context = " ".join(f"w{index}" for index in range(200))
    split = make_split(make_question(context, context[: context.index(" w60")]))
    assert Vocabulary(Vocabulary.build_asset(split)).max_answer == 60
