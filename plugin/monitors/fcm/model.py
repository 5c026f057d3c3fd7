"""Fitting the paper's stages in turn: components, forecaster, clusters, feasible region."""

from dataclasses import dataclass

import numpy as np

from gridsentry.base.arrays import Flags, Floats, Integers
from gridsentry.conditioning.profile import Profile
from gridsentry.monitors.fcm.cmeans import Clustering, find_clusters, fuzzy_c_means, memberships
from gridsentry.monitors.fcm.forecast import Forecaster, fit_forecaster, steady_increments, tune_forecaster
from gridsentry.monitors.fcm.history import LEAST_ROWS, Samples
from gridsentry.monitors.fcm.pca import Components, complete, fit_components
from gridsentry.monitors.fcm.region import Region, fit_region
from gridsentry.monitors.fcm.settings import Settings
from gridsentry.monitors.fcm.swarm import Search

# The knee of the objective is sought over 1 to this many clusters, each of some readings.
MOST_CLUSTERS, READINGS_PER_CLUSTER = 9, 4
# A channel is judged once it has this many readings, or a third of all.
KNOWN_READINGS = 60
STEPS_PER_LAG = 4


@dataclass(frozen=True)
class Tuning:
    """What the two searches found. Centres are readings, so that they outlast the components."""

    svm_settings: Floats
    swarms: list[Search]
    centres: Floats
    clustering: Clustering


@dataclass(frozen=True)
class Model:
    components: Components
    forecaster: Forecaster
    region: Region
    tuning: Tuning
    # Channels with too few readings to be judged.
    unknown: Flags
    # The increments that the LS-SVM is fitted on.
    window_rows: int
    # The variance of a channel's move in one step, as far as the components explain it.
    move_variance: Floats
    # The history as the model sees it, and the state after its last step.
    steps: Integers
    scores: Floats
    labels: Integers
    increments: Floats
    offset: Floats


def fit_model(
    samples: Samples, profile: Profile, settings: Settings, tuning: Tuning | None, random: np.random.Generator
) -> Model:
    """Fit every stage. Without a `tuning`, run the two searches for one."""
    present = ~np.isnan(samples.readings)
    known = present.sum(axis=0) >= np.clip(present.any(axis=1).sum() / 3, LEAST_ROWS, KNOWN_READINGS)
    readings = complete(np.where(known, samples.readings, np.nan), profile.noise, settings.contribution)
    components = fit_components(readings, profile.noise, settings.contribution)
    scores = components.project(readings)
    moves = np.diff(scores, axis=0, prepend=scores[:1])
    increments, jumped = steady_increments(np.where(samples.seams[:, None], 0, moves))
    lags = max(1, min(settings.lags, len(scores) // STEPS_PER_LAG))
    if tuning is None:
        fixed = settings.penalty, settings.kernel_width
        swarms = tune_forecaster(increments, lags, settings.window_steps, random, *fixed)
        tuning = _tuning(swarms, components, scores, settings.clusters, random)
    forecaster = fit_forecaster(increments, lags, settings.window_steps, tuning.svm_settings)
    missed = forecaster.errors(increments)
    seams = jumped | samples.seams
    usable = present & ~(seams | np.isnan(missed[:, 0]))[:, None]
    centres = fuzzy_c_means(scores, components.project(tuning.centres))
    labels = memberships(scores, centres).argmax(axis=1)
    switches = np.flatnonzero((seams & ~samples.after_break)[1:] & (np.diff(labels) != 0))
    regimes = np.isin(np.arange(len(centres)), labels[[*switches, *switches + 1]])
    region, offset = fit_region(
        components, centres, regimes, readings, np.nan_to_num(missed), usable, seams, profile.least_noise
    )
    move_variance = (increments**2).mean(axis=0) @ components.axes**2 * components.unit**2
    return Model(
        components,
        forecaster,
        region,
        tuning,
        ~known,
        settings.window_steps + lags,
        move_variance,
        samples.steps,
        scores,
        labels,
        increments,
        offset,
    )


def _tuning(
    swarms: list[Search],
    components: Components,
    scores: Floats,
    clusters: int | None,
    random: np.random.Generator,
) -> Tuning:
    most = max(1, min(MOST_CLUSTERS, len(scores) // READINGS_PER_CLUSTER))
    clustering = find_clusters(scores, [int(clusters)] if clusters else range(1, most + 1), random)
    return Tuning(
        svm_settings=np.array([swarm.best for swarm in swarms]),
        swarms=swarms,
        centres=components.mean + components.expand(clustering.centres),
        clustering=clustering,
    )
