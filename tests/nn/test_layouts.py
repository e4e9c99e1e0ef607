"""Every faster layout of the tokens, against the plain one."""

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import varlen

from crossward.nn.augmentation import regularised
from crossward.nn.batch import Batch, Tokens, TokenSpace
from crossward.nn.devices import graphed, set_seed
from crossward.nn.encoders import packed, record
from crossward.nn.encoders.embedding import TokenEmbedding
from crossward.nn.network import Network
from crossward.nn.randomisation import PracticeNoise
from crossward.nn.settings import NetworkSettings, TrainingSettings
from crossward.nn.table import Tables

CPU, SPACE = torch.device("cpu"), TokenSpace(codes=7, numeric=5, summaries=3)
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA GPU")


def made_up(rows=40, share=0.7):
    """The first row has no tokens, and the first three codes have summaries that are all the same."""
    torch.manual_seed(0)
    there = (torch.rand(rows, SPACE.codes) < share) & (torch.arange(rows) > 0)[:, None]
    row, code = there.nonzero().T.contiguous()
    values = 2 * torch.randn(len(row), SPACE.summaries) * (code < SPACE.numeric)[:, None]
    values[code < 3] = values[code < 3, :1]
    count, age = torch.rand(2, len(row))
    return Tokens(rows, row, code, values, count * (code >= 3), age, torch.ones(len(row)))


def with_gradients(module, x):
    loss = (x.float() * torch.linspace(-1, 2, x.numel(), device=x.device).view(x.shape)).sum()
    found = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
    return torch.cat([own.float().flatten() for own in (x.detach(), *found)])


def assert_same(module, first, second):
    torch.testing.assert_close(
        *(with_gradients(module, x) for x in (first, second)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("share", [0.02, 0.7])
def test_every_sum_of_a_rows_tokens_is_the_same(share):
    tokens, embedding = made_up(200, share), TokenEmbedding(SPACE, 8, timed=False)
    table = Tables(tokens, SPACE, CPU, timed=False).whole
    assert len(table.values) == 3 + 2 * SPACE.summaries
    for found in (embedding.summed(tokens), embedding.summed_table(table)):
        assert_same(
            embedding, found, torch.zeros(200, 8).index_add(0, tokens.row, embedding(tokens))
        )


def test_one_hot_tokens_are_the_same():
    tokens, embedding = made_up(), TokenEmbedding(SPACE, 8)
    assert_same(embedding, embedding.one_hot(tokens), embedding(tokens))


def test_the_lassos_gradient_is_that_of_the_norms():
    own = TokenEmbedding(SPACE, 8)
    own.count.data[0] = 0
    groups = [*own.presence, *own.count, *own.value.unbind(1), *own.value.flatten(1, 2).unbind(1)]
    assert_same(own, own.group_lasso(), sum(group.norm() for group in groups))


def test_a_table_is_disturbed_as_tokens_are():
    tokens = made_up(3).take(torch.ones(40_000, dtype=torch.long))
    embedding, settings = TokenEmbedding(SPACE, 8, timed=False), TrainingSettings()
    noise = PracticeNoise(*torch.rand(2, SPACE.codes), torch.zeros(SPACE.codes, dtype=torch.bool))
    table = noise.on_table(regularised(Tables(tokens, SPACE, CPU, timed=False).whole, settings))
    first, second = (
        embedding.summed_table(table),
        embedding.summed(noise(regularised(Batch(tokens), settings).tokens)),
    )
    torch.testing.assert_close(first.std(0), second.std(0), rtol=0.03, atol=0)
    assert ((first.mean(0) - second.mean(0)).abs() < 0.03 * first.std(0)).all()


def transformer(**settings):
    return Network(SPACE, NetworkSettings(size="medium", dropout=0, **settings))


def test_a_transformer_reads_a_table_as_it_reads_tokens():
    tokens, network = made_up(), transformer()
    assert_same(
        network,
        network.encode(Tables(tokens, SPACE, CPU, timed=True).whole),
        network.encode(Batch(tokens)),
    )


def attention_row_by_row(query, key, value, edges, key_edges, longest, longest_key):
    """What the GPU's kernel is documented to do."""
    assert (edges.diff().max(), key_edges.diff().max()) == (longest, longest_key)
    parts = [
        x.transpose(0, 1).split(e.diff().tolist(), 1)
        for x, e in ((query, edges), (key, key_edges), (value, key_edges))
    ]
    return torch.cat(list(map(functional.scaled_dot_product_attention, *parts)), 1).transpose(0, 1)


@pytest.mark.parametrize("recompute", [False, True])
def test_packed_stays_give_the_states_of_padded_ones(recompute, monkeypatch):
    batch, network = Batch(made_up()), transformer(recompute=recompute)
    padded = network.encode(batch)
    monkeypatch.setattr(record, "can_pack", lambda x, heads: True)
    monkeypatch.setattr(varlen, "varlen_attn", attention_row_by_row)
    assert_same(network, network.encode(batch), padded)


@CUDA
@pytest.mark.parametrize("compiles", [False, True])
def test_the_gpus_kernel_gives_them_too(compiles, monkeypatch):
    batch, network = Batch(made_up(300)), transformer().place("cuda")
    exact = with_gradients(network, network.encode(batch))
    monkeypatch.setattr(packed, "WORTH_COMPILING", 0 if compiles else 10**18)
    monkeypatch.setattr(record, "by_row", None)
    network.low_precision = True
    assert (with_gradients(network, network.encode(batch)) - exact).norm() < 0.03 * exact.norm()


@CUDA
def test_a_graph_replays_the_step_with_new_rows_and_noise():
    tokens, network = made_up(), transformer().place("cuda")
    tables = Tables(tokens, SPACE, device := network.device, timed=True)

    def step(rows):
        return network.encode(regularised(tables.take(rows), TrainingSettings()))

    replay = graphed(step, network)
    for seed in range(3):
        rows, found = torch.randperm(40)[:20].to(device), []
        for function in (replay, step):
            set_seed(seed, device)
            found.append(with_gradients(network, function(rows)))
        torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
