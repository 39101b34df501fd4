"""A mock of rcssserver on 127.0.0.1, whose physics is `World` without noise."""

import re
import select
import socket
import threading
import time

from coachable.soccer import World
from coachable.soccer.remote.handshake import REQUIRED_SETTINGS

HOST = "127.0.0.1"
CYCLE_TIMEOUT_SECONDS = 1.25
SIDES = {"Attackers": "l", "Defenders": "r"}


def bind_socket(port=0):
    endpoint = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        endpoint.bind((HOST, port))
    except OSError, OverflowError:
        endpoint.close()
        raise
    return endpoint


def bind_consecutive_ports():
    while True:
        first = bind_socket()
        try:
            return first, bind_socket(first.getsockname()[1] + 1)
        except OSError, OverflowError:
            first.close()


def format_numbers(*numbers):
    return " ".join(f"{number:.9g}" for number in numbers)


class MockServer:
    """Tests configure it and inject faults through its attributes."""

    def __init__(self):
        self.settings = dict(REQUIRED_SETTINGS)
        self.handshake_replies = {}
        """Replies that reject a handshake, keyed by the prefix of the handshake message."""
        self.transform_message = lambda text: text
        self.on_cycle = lambda: None
        self.is_unresponsive = False
        self.handshake_count = 0
        self.cycle = 0
        self.trainer = None
        self.player_ids = {}
        """The ids of the connected players, keyed by socket."""
        self.player_states = {}
        """The state of every player who has ever connected, keyed by id."""
        self.ball = {"pos": [0, 0], "vel": [0, 0]}

        World({"ball": self.ball, "players": []}).step([])  # Compiles before any client waits.
        self._listeners = bind_consecutive_ports()
        self.address = f"{HOST}:{self._listeners[0].getsockname()[1]}"
        self._commands, self._done_clients = {}, set()
        self._deadline = float("inf")
        self._is_running = True
        self._thread = threading.Thread(target=self._serve_clients)
        self._thread.start()

    def stop(self):
        self._is_running = False
        self._thread.join()
        for endpoint in [*self._listeners, *self._get_clients()]:
            endpoint.close()

    def crash(self):
        self.is_unresponsive = True
        for endpoint in self._get_clients():
            endpoint.close()
        self.player_ids, self.trainer = {}, None

    def _get_clients(self):
        return [*self.player_ids, *filter(None, [self.trainer])]

    def _serve_clients(self):
        while self._is_running:
            endpoints = [*self._get_clients(), *self._listeners]
            for endpoint in select.select(endpoints, [], [], 0.02)[0]:
                self._receive_message(endpoint)
            is_ready = self._done_clients and self._done_clients >= set(self._get_clients())
            if not self.is_unresponsive and (is_ready or time.monotonic() > self._deadline):
                self._run_cycle()

    def _receive_message(self, endpoint):
        try:
            data, sender = endpoint.recvfrom(8192)
        except ConnectionRefusedError:
            self._close_client(endpoint)
            return
        text = data.decode().removesuffix("\0")
        self.handshake_count += endpoint in self._listeners
        if self.is_unresponsive:
            return
        if endpoint in self._listeners:
            if text.startswith(("(init ", "(reconnect ")):
                self._handle_handshake(endpoint, text, sender)
        elif text.endswith("(done)"):
            self._done_clients.add(endpoint)
            self._commands[endpoint] = text.removesuffix("(done)").strip("()").split()
        elif text == "(bye)":
            self._close_client(endpoint)
        else:
            self._handle_trainer_command(text)

    def _send_messages(self, endpoint, *texts):
        try:
            for text in texts:
                endpoint.send(text.encode() + b"\0")
        except ConnectionRefusedError:
            self._close_client(endpoint)

    def _close_client(self, endpoint):
        endpoint.close()
        if self.player_ids.pop(endpoint, None) is None:
            self.trainer = None

    def _handle_handshake(self, listener, text, sender):
        command, team, *arguments = re.findall(r"\w+", text)
        side = SIDES.get(team)
        team_size = sum(player_id[0] == side for player_id in self.player_states)
        replies = self.handshake_replies
        rejection = next((replies[prefix] for prefix in replies if text.startswith(prefix)), None)
        if side is None and self.trainer:
            rejection = "(error already_have_offline_coach)"
        elif command == "init" and (team_size == 11 or ("goalie" in arguments and team_size > 0)):
            rejection = "(error no_more_player_or_goalie_or_illegal_client_version)"
        if rejection:
            listener.sendto(rejection.encode() + b"\0", sender)
            return
        endpoint = bind_socket()
        endpoint.connect(sender)
        if side is None:
            self.trainer = endpoint
            settings = "".join(f"({name} {value})" for name, value in self.settings.items())
            self._send_messages(endpoint, "(init ok)", f"(server_param {settings})")
        elif command == "init":
            player_id = self.player_ids[endpoint] = (side, team_size + 1)
            self.player_states[player_id] = {
                "pos": [3 * len(self.player_states), -37],
                "goalie": "goalie" in arguments,
            }
            self._send_messages(endpoint, f"(init {side} {team_size + 1} before_kick_off)")
        else:
            self.player_ids[endpoint] = (side, int(arguments[0]))
            self._send_messages(endpoint, f"(reconnect {side} before_kick_off)")

    def _handle_trainer_command(self, text):
        command, *tokens = re.findall(r"[^ ()]+", text)
        if command == "move":
            x, y, angle, x_speed, y_speed = map(float, tokens[-5:])
            motion = {"pos": [x, y], "vel": [x_speed, y_speed]}
            if tokens[0] == "ball":
                self.ball = motion
            else:
                self.player_states[SIDES[tokens[1]], int(tokens[2])] |= motion | {"body": angle}
        elif command == "check_ball":
            # The client now waits for the cycle timeout, so expire it immediately.
            self._deadline = 0
        self._send_messages(self.trainer, self.transform_message(f"(ok {command} {self.cycle} )"))

    def _run_cycle(self):
        players = [
            self.player_states[side, number] | {"side": "left" if side == "l" else "right"}
            for side, number in self.player_ids.values()
        ]
        world = World({"ball": self.ball, "players": players})
        commands = [self._commands.get(endpoint) for endpoint in self.player_ids]
        state = world.step([tokens and [tokens[0], *map(float, tokens[1:])] for tokens in commands])
        self.cycle += 1
        self._commands, self._done_clients = {}, set()
        self._deadline = time.monotonic() + CYCLE_TIMEOUT_SECONDS
        self.ball = state["ball"]
        numbers = format_numbers(*self.ball["pos"], *self.ball["vel"])
        full_state = f"(fullstate {self.cycle} ((b) {numbers})"
        for (side, number), body in zip(self.player_ids.values(), state["players"], strict=True):
            self.player_states[side, number] |= {key: body[key] for key in ("pos", "vel", "body")}
            numbers = format_numbers(*body["pos"], *body["vel"], body["body"])
            full_state += f" ((p {side} {number} 0) {numbers} 0)"
        player_messages = [f"(sense_body {self.cycle} (collision none))", f"{full_state})"]
        player_messages += [f"(hear {self.cycle} referee goalie_catch_ball_r)"] * state["caught"]
        trainer_messages = [f"(see_global {self.cycle} )"]

        self.on_cycle()
        if not self.is_unresponsive:
            for endpoint in self._get_clients():
                messages = trainer_messages if endpoint is self.trainer else player_messages
                self._send_messages(endpoint, *map(self.transform_message, messages), "(think)")
