import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer import InputError
from ctviewer.training.data.splits import TEST, create_splits

GROUP_SIZES = st.lists(st.integers(1, 40), min_size=15, max_size=40)
CLASS_COUNTS = st.integers(2, 3)
FOLD_COUNTS = st.sampled_from([1, 2, 5])
SEEDS = st.integers(0, 99)


def split_synthetic_groups(group_sizes, class_count, fold_count, seed):
    """Return the group ID and the label of each case, and the split indices of each fold."""
    group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)
    labels = group_ids % class_count
    return group_ids, labels, create_splits(labels, group_ids, tuple("abc"[:class_count]), fold_count, seed)


@given(GROUP_SIZES, CLASS_COUNTS, FOLD_COUNTS, SEEDS)
def test_splits_do_not_share_groups(group_sizes, class_count, fold_count, seed):
    group_ids, _, folds = split_synthetic_groups(group_sizes, class_count, fold_count, seed)
    for split_indices in folds:
        assert len(set(zip(group_ids, split_indices, strict=True))) == len(group_sizes)


@given(GROUP_SIZES, CLASS_COUNTS, FOLD_COUNTS, SEEDS)
def test_splits_each_contain_every_class(group_sizes, class_count, fold_count, seed):
    _, labels, folds = split_synthetic_groups(group_sizes, class_count, fold_count, seed)
    for split_indices in folds:
        assert len(set(zip(labels, split_indices, strict=True))) == 3 * class_count


@given(GROUP_SIZES, CLASS_COUNTS, st.sampled_from([2, 5]), SEEDS)
def test_cross_validation_tests_each_case_once(group_sizes, class_count, fold_count, seed):
    _, _, folds = split_synthetic_groups(group_sizes, class_count, fold_count, seed)
    assert ((np.array(folds) == TEST).sum(0) == 1).all()


def test_splits_reject_class_with_too_few_patients():
    with pytest.raises(InputError, match="class b comes from 2 patients"):
        create_splits(np.array([0, 0, 0, 1, 1]), np.arange(5), ("a", "b"), 1, 0)
