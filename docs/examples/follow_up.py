import torch
from torch import nn

from rllib_ext.agents.networks import weight_matrices
from rllib_ext.extend import actor_loss, critic_loss, metric


def stable_rank(weight):
    return weight.square().sum() / torch.linalg.svdvals(weight)[0].square()


@critic_loss(stable_rank_coef=0.0)
def stable_rank_penalty(critic, batch, stable_rank_coef):
    return stable_rank_coef * sum(stable_rank(weight) for weight in weight_matrices(critic))


@actor_loss(output_coef=0.0)
def output_penalty(actor, batch, output_coef):
    return output_coef * actor(batch["observations"]).square().mean()


@metric
def mean_stable_rank(run):
    ranks = [stable_rank(weight) for critic in run.critics for weight in weight_matrices(critic)]
    return sum(ranks) / len(ranks)


class ResidualCritic(nn.Module):
    def __init__(self, inputs, outputs, hidden):
        super().__init__()
        self.first = nn.Linear(inputs, hidden[0])
        self.blocks = nn.ModuleList(nn.Linear(hidden[0], hidden[0]) for _ in hidden[1:])
        self.last = nn.Linear(hidden[0], outputs)

    def forward(self, x):
        x = self.first(x).relu()
        for block in self.blocks:
            x = x + block(x).relu()
        return self.last(x)
