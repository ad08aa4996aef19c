"""A run that is written down call by call, with no method to trace."""

from fractions import Fraction

from jaxconvex.worstcase.combinations import Combinations, Ending
from jaxconvex.worstcase.sdp.forms import Vector
from jaxconvex.worstcase.tracing.recording import Recorder

START = Vector({0: 1.0})


class ByHand:
    def __init__(self, family, *, noisy=False):
        self.recorder = Recorder(family, Combinations(), noisy=noisy)

    def query(self, point, *, drawn=False):
        self.recorder.begin_step(len(self.recorder.draw_steps) + 1)
        return Vector(self.recorder.query(point.multiples, drawn=drawn))

    def project(self, point):
        return Vector(self.recorder.project(point.multiples))

    def prox(self, point, size):
        return Vector(self.recorder.prox(point.multiples, float(size)))

    def finished(self, answer):
        self.query(answer)
        ending = Ending(Fraction(1), self.recorder.points([answer.multiples]))
        return self.recorder.finished([ending])
