"""Learn tic-tac-toe by self-play with a tree of small networks, then play it in the terminal.

    python examples/tic_tac_toe.py --save player.npz
    python examples/tic_tac_toe.py --load player.npz --second

The value function scores the board after a move, for the player who made it. It is told only the
results of games, and that turning or mirroring a board changes nothing. It never searches ahead.
"""

import argparse
from functools import cache

import numpy as np

import expertree
from expertree.rl import ValueFunction

# A board is 9 cells, row by row: 1 for the player about to move, -1 for the other, 0 if free.
EMPTY = (0,) * 9
CELLS = np.arange(9).reshape(3, 3)
LINES = np.array([*CELLS, *CELLS.T, CELLS.diagonal(), np.fliplr(CELLS).diagonal()])
SYMMETRIES = [np.rot90(cells, turns).ravel() for cells in (CELLS, CELLS.T) for turns in range(4)]

GAMES = 15_000
EXPLORATION = 0.5


def free_cells(board):
    return [cell for cell in range(9) if not board[cell]]


def play(board, cell):
    """The board after a move, as the next player sees it."""
    return tuple(-1 if position == cell else -mark for position, mark in enumerate(board))


@cache
def result(board):
    """1 if the last move won, 0 if it drew, and None if the game goes on."""
    if (np.array(board)[LINES] == -1).all(axis=1).any():
        return 1
    return None if 0 in board else 0


@cache
def features(board):
    """Which cells each player holds, in one fixed orientation out of the eight."""
    cells = np.array(max(tuple(board[cell] for cell in order) for order in SYMMETRIES))
    return np.concatenate([cells == 1, cells == -1]).astype(float)


@cache
def options(board):
    """The free cells, and the features of the board after a move to each."""
    cells = free_cells(board)
    return cells, np.array([features(play(board, cell)) for cell in cells])


def best_move(player, board):
    cells, outcomes = options(board)
    return cells[player.value(outcomes).argmax()]


def learn(games=GAMES, seed=0):
    rng = np.random.default_rng(seed)
    player = ValueFunction(
        18,
        tree=(2, 2),
        expert_layers=(32,),
        bounds=(0, 1),
        hidden_step=300,
        trace_decay=0,
        random_state=seed,
    )
    for game in range(games):
        player.step_size = 0.5 * (1 - game / games)
        board = EMPTY
        while result(board) is None:
            cells, outcomes = options(board)
            values = player.value(outcomes)
            # The last move was as good for its maker as the best reply is bad. That holds
            # whichever reply is played, so half of the moves can be random.
            player.update(features(board), -values.max())
            choice = rng.integers(len(cells)) if rng.random() < EXPLORATION else values.argmax()
            board = play(board, cells[choice])
        player.update(features(board), result(board))
    return player


def lost_games(move):
    """How many games `move(board)` loses, as either player, against every possible reply."""

    @cache
    def count(board, is_own_turn):
        if result(board) is not None:
            return result(board) * is_own_turn
        cells = [move(board)] if is_own_turn else free_cells(board)
        return sum(count(play(board, cell), not is_own_turn) for cell in cells)

    return count(EMPTY, True) + count(EMPTY, False)


def show(board):
    to_move, other = "XO" if board.count(0) % 2 else "OX"
    marks = [{1: to_move, -1: other}.get(mark, str(cell + 1)) for cell, mark in enumerate(board)]
    print("\n" + "\n---+---+---\n".join(" " + " | ".join(marks[i : i + 3]) for i in (0, 3, 6)))


def ask(board):
    choices = [str(cell + 1) for cell in free_cells(board)]
    while (answer := input("Your move: ").strip()) not in choices:
        print(f"Type one of {', '.join(choices)}.")
    return int(answer) - 1


def play_person(player, is_persons_turn):
    board = EMPTY
    while result(board) is None:
        if is_persons_turn:
            show(board)
        board = play(board, ask(board) if is_persons_turn else best_move(player, board))
        is_persons_turn = not is_persons_turn
    show(board)
    print("A draw." if not result(board) else "You lose." if is_persons_turn else "You win!")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--games", type=int, default=GAMES, help="games of self-play")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--load", metavar="FILE", help="play a saved player, without learning")
    parser.add_argument("--save", metavar="FILE", help="keep the player")
    parser.add_argument("--second", action="store_true", help="let the computer start")
    parser.add_argument("--no-play", action="store_true", help="only learn and check")
    args = parser.parse_args(arguments)

    if args.load:
        try:
            player = expertree.load(args.load)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    else:
        print(f"Learning from {args.games:,} games of self-play ...", flush=True)
        player = learn(args.games, args.seed)
    if args.save:
        player.save(args.save)
    losses = lost_games(lambda board: best_move(player, board))
    print(f"Against every line of play, as X and as O, it loses {losses} games.")
    if not args.no_play:
        try:
            play_person(player, not args.second)
        except EOFError, KeyboardInterrupt:
            print("\nThe game was left unfinished.")


if __name__ == "__main__":
    main()
