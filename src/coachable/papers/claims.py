"""The papers' claims, each with the check that measures it."""

from collections.abc import Callable
from typing import NamedTuple

from coachable.papers.evaluation import ClaimEvaluator, ClaimResult


class Claim(NamedTuple):
    figure: str
    """The figure's title in the experiment files."""
    statement: str
    check: Callable[[ClaimEvaluator], ClaimResult]


_STANDARD, _SHOOTING = "standard RL", "shooting advice"
_SKILLS, _MACRO, _MLN = "skills from BreakAway", "macro transfer", "MLN transfer"
_KEEPAWAY_SKILLS = "skills from KeepAway + shooting advice"
_DOWNFIELD_SKILLS = "skills from MoveDownfield + shooting advice"
_DOWNFIELD_ALONE = "skills from MoveDownfield alone"
_UNADVISED, _ADVISED = "no advice", "transfer advice"
_UNADVISED_3V2, _ADVISED_3V2 = "no advice, 3-on-2", "transfer advice, 3-on-2"
_PRINTED_PENALTIES = "transfer advice, penalties as printed"

CLAIMS = (
    Claim(
        "2008 Figure 2",
        "Random play scores about 1% (our game is calibrated to this, so it is no evidence)",
        lambda figure: figure.check_value("random play", "area", 0.01, tolerance=0.01),
    ),
    Claim(
        "2008 Figure 2",
        "Standard RL levels off near 50% (calibrated too)",
        lambda figure: figure.check_value(_STANDARD, "final", 0.5, tolerance=0.1),
    ),
    Claim(
        "2008 Figure 2",
        "It takes about 2,000 games to get there",
        lambda figure: figure.check_convergence(_STANDARD, 2000, tolerance=500),
    ),
    Claim(
        "2008 Figure 3",
        "Shooting advice is ahead until game 1,750",
        lambda figure: figure.check_lead(_SHOOTING, 1750),
    ),
    Claim(
        "2008 Figure 5",
        "Skill transfer from 2-on-1 BreakAway is ahead until game 1,500",
        lambda figure: figure.check_lead(_SKILLS, 1500),
    ),
    Claim(
        "2008 Figure 5",
        "From MoveDownfield, with shooting advice, until game 1,750",
        lambda figure: figure.check_lead(_DOWNFIELD_SKILLS, 1750),
    ),
    Claim(
        "2008 Figure 5",
        "From KeepAway, with shooting advice, until game 2,750",
        lambda figure: figure.check_lead(_KEEPAWAY_SKILLS, 2750),
    ),
    Claim(
        "2008 Figure 5, controls",
        "Implied: MoveDownfield's skills add to the shooting advice",
        lambda figure: figure.check_greater(_DOWNFIELD_SKILLS, _SHOOTING, "area"),
    ),
    Claim(
        "2008 Figure 5, controls",
        "Implied: KeepAway's skills add to the shooting advice",
        lambda figure: figure.check_greater(_KEEPAWAY_SKILLS, _SHOOTING, "area"),
    ),
    Claim(
        "2008 Figure 8",
        "Macro transfer is ahead until game 1,000",
        lambda figure: figure.check_lead(_MACRO, 1000),
    ),
    Claim(
        "2008 Figure 8",
        "It starts higher than skill transfer, and loses its lead sooner",
        lambda figure: (
            figure.check_greater(_MACRO, _SKILLS, "jumpstart")
            & figure.check_shorter_lead(_MACRO, _SKILLS)
        ),
    ),
    Claim(
        "2008 Figure 9",
        "MLN transfer is ahead until game 1,000",
        lambda figure: figure.check_lead(_MLN, 1000),
    ),
    Claim(
        "2008 Figure 9",
        "It is comparable to macro transfer",
        lambda figure: figure.check_equivalent(_MLN, _MACRO, "area"),
    ),
    Claim(
        "2005 Figure 3, reward",
        "Transfer advice earns more reward in the end",
        lambda figure: figure.check_greater(_ADVISED, _UNADVISED, "final"),
    ),
    Claim(
        "2005 Figure 3, goals",
        "It scores slightly less at first (no advice minus advice, games 100 to 1,000)",
        lambda figure: figure.check_greater_between(_UNADVISED, _ADVISED, 100, 1000),
    ),
    Claim(
        "2005 Figure 3, goals",
        "It scores more after game 2,500",
        lambda figure: figure.check_greater_between(_ADVISED, _UNADVISED, 2500, float("inf")),
    ),
    Claim(
        "2005 Figure 3, goals",
        "It levels off higher",
        lambda figure: figure.check_greater(_ADVISED, _UNADVISED, "final"),
    ),
    Claim(
        "2005 Figure 3, goals",
        "It does so with the penalties as printed, μ1 = 0.01 and μ2 = 1",
        lambda figure: figure.check_greater(_PRINTED_PENALTIES, _UNADVISED, "final"),
    ),
    Claim(
        "2005, 3-on-2",
        "In 3-on-2 it also levels off higher, at about 60%",
        lambda figure: (
            figure.check_greater(_ADVISED_3V2, _UNADVISED_3V2, "final")
            & figure.check_value(_ADVISED_3V2, "final", 0.6, tolerance=0.1)
        ),
    ),
    Claim(
        "2005 Figure 3, goals",
        "Transferred passing discourages long shots",
        lambda figure: figure.check_fewer_long_shots(_ADVISED, distance=20),
    ),
    Claim(
        "2005, 3-on-2",
        "The same in 3-on-2",
        lambda figure: figure.check_fewer_long_shots(_ADVISED_3V2, distance=20),
    ),
    Claim(
        "Copied Q-values",
        "Copied Q-values mislead when the rewards differ (no advice minus copied values)",
        lambda figure: figure.check_greater(_UNADVISED, "copied Q-values", "area"),
    ),
    Claim(
        "Tiles in BreakAway",
        "Tiles help in BreakAway",
        lambda figure: figure.check_greater(_STANDARD, "no tiles", "area"),
    ),
    Claim(
        "Tiles in KeepAway",
        "Tiles help in KeepAway",
        lambda figure: figure.check_greater("KeepAway", "KeepAway, no tiles", "area"),
    ),
    Claim(
        "Tiles in BreakAway",
        "BreakAway is harder to learn than KeepAway",
        lambda figure: figure.check_slower(_STANDARD, "KeepAway", "Tiles in KeepAway"),
    ),
    Claim(
        "Wrong advice",
        "Wrong advice does no lasting harm",
        lambda figure: figure.check_non_inferior("wrong advice", _STANDARD, "final"),
    ),
    Claim(
        "MLN options",
        "Bin gaps of 0.05 and 0.2 do as well as 0.1",
        lambda figure: (
            figure.check_equivalent("MLN, gap 0.05", _MLN, "area")
            & figure.check_equivalent("MLN, gap 0.2", _MLN, "area")
        ),
    ),
    Claim(
        "MLN options",
        "The most similar example does better than the bin's mean",
        lambda figure: figure.check_greater(_MLN, "MLN, bin mean", "area"),
    ),
    Claim(
        "A dissimilar source",
        "Skill transfer stands differences between tasks better than demonstration",
        lambda figure: figure.check_greater(_DOWNFIELD_ALONE, "macro from MoveDownfield", "area"),
    ),
)
