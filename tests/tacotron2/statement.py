"""Tacotron 2 in eager PyTorch, stated from its description and under the reference's key names."""

import numpy as np
import torch
from mels import magnitudes, mel_edges, triangles
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

RATE = 22050
CHARACTERS = "_-!'(),.:;? ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def symbols(clean_text):
    return torch.tensor([CHARACTERS.index(letter) for letter in clean_text])


def mel(signal):
    """[frames, 80]"""
    edges = mel_edges(0, 8000)
    filters = triangles(edges, RATE, 1024) * (2 / (edges[2:] - edges[:-2]))[:, None]
    return torch.tensor(np.log(np.maximum(filters @ magnitudes(signal, 1024, 256, 1024), 1e-5)).T).float()


def random_dropout(values, rate, _layer, _step=None):
    """`values` is [examples, channels] at one step, or else [examples, channels, time]."""
    return functional.dropout(values, rate)


def named(**modules):
    return nn.ModuleDict(modules)


def xavier(layer, gain):
    nn.init.xavier_uniform_(layer.weight, gain)
    return layer


def linear(inputs, outputs, gain=1.0, bias=False):
    return named(linear_layer=xavier(nn.Linear(inputs, outputs, bias), gain))


def convolution(inputs, outputs, gain):
    conv = xavier(nn.Conv1d(inputs, outputs, 5, padding=2), gain)
    return nn.ModuleList([named(conv=conv), nn.BatchNorm1d(outputs)])


class Tacotron2(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = xavier(nn.Embedding(148, 512), 1)
        self.encoder = named(
            convolutions=nn.ModuleList(convolution(512, 512, 2**0.5) for _ in range(3)),
            lstm=nn.LSTM(512, 256, batch_first=True, bidirectional=True),
        )
        self.decoder = named(
            prenet=named(layers=nn.ModuleList([linear(80, 256), linear(256, 256)])),
            attention_rnn=nn.LSTMCell(768, 1024),
            attention_layer=named(
                query_layer=linear(1024, 128, 5 / 3),
                memory_layer=linear(512, 128, 5 / 3),
                v=linear(128, 1),
                location_layer=named(
                    location_conv=named(conv=xavier(nn.Conv1d(2, 32, 31, padding=15, bias=False), 1)),
                    location_dense=linear(32, 128, 5 / 3),
                ),
            ),
            decoder_rnn=nn.LSTMCell(1536, 1024),
            linear_projection=linear(1536, 80, bias=True),
            gate_layer=linear(1536, 1, bias=True),
        )
        hidden = [convolution(inputs, 512, 5 / 3) for inputs in (80, 512, 512, 512)]
        self.postnet = named(convolutions=nn.ModuleList([*hidden, convolution(512, 80, 1)]))

    def convolve(self, part, values, activations, dropout):
        values = values.transpose(1, 2)
        for index, (conv, norm) in enumerate(getattr(self, part).convolutions):
            values = activations[index](norm(conv.conv(values)))
            if self.training:
                values = dropout(values, 0.5, (part, index))
        return values.transpose(1, 2)

    def encode(self, texts, dropout):
        embedded = self.embedding(rnn.pad_sequence(texts, batch_first=True))
        values = self.convolve("encoder", embedded, [torch.relu] * 3, dropout)
        packed = rnn.pack_padded_sequence(
            values, list(map(len, texts)), batch_first=True, enforce_sorted=False
        )
        return rnn.pad_packed_sequence(self.encoder.lstm(packed)[0], batch_first=True)

    def decode(self, texts, dropout):
        """A generator that is sent each step's input frame, and gives the frame and the gate's logit."""
        memory, lengths = self.encode(texts, dropout)
        decoder, attention = self.decoder, self.decoder.attention_layer
        keys = attention.memory_layer.linear_layer(memory)
        beyond = (torch.arange(memory.size(1)) >= lengths[:, None]).to(memory.device)
        h_a, c_a, h_d, c_d = memory.new_zeros(4, len(texts), 1024)
        context = memory.new_zeros(len(texts), 512)
        weights = total = memory.new_zeros(beyond.shape)
        frame, step = (yield), 0
        while True:
            for index, layer in enumerate(decoder.prenet.layers):
                frame = dropout(layer.linear_layer(frame).relu(), 0.5, ("prenet", index), step)
            h_a, c_a = decoder.attention_rnn(torch.cat([frame, context], 1), (h_a, c_a))
            h_a = dropout(h_a, 0.1, ("state", 0), step) if self.training else h_a

            location = attention.location_layer.location_conv.conv(torch.stack([weights, total], 1))
            location = attention.location_layer.location_dense.linear_layer(location.transpose(1, 2))
            query = attention.query_layer.linear_layer(h_a)[:, None]
            energies = attention.v.linear_layer(torch.tanh(query + keys + location))[..., 0]
            weights = energies.masked_fill(beyond, -torch.inf).softmax(1)
            context, total = torch.bmm(weights[:, None], memory)[:, 0], total + weights

            h_d, c_d = decoder.decoder_rnn(torch.cat([h_a, context], 1), (h_d, c_d))
            h_d = dropout(h_d, 0.1, ("state", 1), step) if self.training else h_d
            both = torch.cat([h_d, context], 1)
            frame = yield (
                decoder.linear_projection.linear_layer(both),
                decoder.gate_layer.linear_layer(both)[:, 0],
            )
            step += 1

    def refine(self, frames, dropout):
        return frames + self.convolve("postnet", frames, [torch.tanh] * 4 + [nn.Identity()], dropout)

    def loss(self, texts, mels, dropout=random_dropout):
        target = rnn.pad_sequence(mels, batch_first=True)
        steps = self.decode(texts, dropout)
        next(steps)
        outputs = [steps.send(frame) for frame in [target.new_zeros(len(mels), 80), *target.unbind(1)[:-1]]]
        frames, gates = (torch.stack(part, 1) for part in zip(*outputs, strict=True))

        left = torch.tensor([[len(each)] for each in mels]) - torch.arange(target.size(1))
        left = left.to(target.device)
        loss = functional.binary_cross_entropy_with_logits(
            gates.masked_fill(left <= 0, 1000), (left <= 1).float()
        )
        for estimate in (frames, self.refine(frames, dropout)):
            loss = loss + functional.mse_loss(estimate.masked_fill(left[..., None] <= 0, 0), target)
        return loss

    @torch.no_grad()
    def infer(self, text, most=1000, dropout=random_dropout):
        steps = self.decode([text], dropout)
        next(steps)
        frames = [torch.zeros(1, 80)]
        while len(frames) <= most:
            frame, gate = steps.send(frames[-1])
            frames.append(frame)
            if gate.sigmoid() > 0.5:
                break
        return self.refine(torch.stack(frames[1:], 1), dropout)[0]

    def optimiser(self):
        return torch.optim.Adam(self.parameters(), 1e-3, weight_decay=1e-6)

    def update(self, optimiser):
        """Returns the gradient's norm."""
        norm = nn.utils.clip_grad_norm_(self.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        return norm
