from evovox.bandwidth.metric_options import MetricOptions
from evovox.metrics.perceptual import compute_pesq


def test_pesq_metric_scores_against_original(clips):
    metric = MetricOptions("pesq").create_metric()
    assert metric.needs_original
    assert metric.score_clips(clips)[1] == compute_pesq(clips[1].original, clips[1].samples)["pesq"]
