"""Each target's class, by its type."""

from traindeck.targets.metric_definitions import TargetType
from traindeck.targets.multiclass import Multiclass
from traindeck.targets.multilabel import Multilabel
from traindeck.targets.regression import Regression
from traindeck.targets.target import Target

TARGETS: dict[TargetType, type[Target]] = {target.type: target for target in (Multiclass, Multilabel, Regression)}
