"""Runs a pipeline's stages on symbolic values, along all their paths at once, entering every helper."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from numba.core import ir

from gpupkt._compiler.analysis import effects
from gpupkt._compiler.analysis.sites import has_sites
from gpupkt._compiler.planner import headers, local_arrays, objects, operations, packets, tables
from gpupkt._compiler.planner.objects import value_of
from gpupkt._compiler.planner.routines import Routine, routine_of
from gpupkt._compiler.planner.state import (
    BODY,
    BYTES,
    LOCAL,
    META,
    ONWARD,
    OUTPUT,
    TOUCHED,
    Event,
    Place,
    Repeat,
    State,
    merge,
)
from gpupkt._compiler.planner.trace import FlowCall, Line, Trace
from gpupkt._compiler.planner.values import (
    DATA,
    NONE,
    Value,
    bits,
    close_loop,
    const,
    join,
    symbol,
    term,
    tuple_of,
    widen,
)
from gpupkt._packet import addresses, local_array
from gpupkt._packet.payload import PAYLOAD_METHODS
from gpupkt._tables.flows.search import Search
from gpupkt._tables.patterns.fragments import join_fragment
from gpupkt._tables.patterns.segments import join_segment

MAX_STEPS = 1_000_000  # statements, in one stage
MAX_TURNS = 32  # of one loop, until its variables' shapes settle
Pending = dict[int, list[State]]  # the states that have reached each block


class Lost(Exception):
    """The rest of the stage cannot be followed."""


class DeadEnd(Exception):
    """The path goes no further, since a helper always raises."""


@dataclass(eq=False)
class Frame:
    node: effects.Function  # that it is, or that it is nested in
    code: CodeType
    routine: Routine
    outer: Frame | None
    arguments: dict[str, Value]
    returns: dict[int, tuple[State, Value]] = field(default_factory=dict)  # by block

    def place(self, name: str) -> Place:
        return (self, name) if name in self.code.co_cellvars else name


class Interpreter:
    def __init__(self, found: effects.Effects, folds: bool) -> None:
        """Unless it `folds` constants it also takes the paths that cannot run, as Numba's typing does."""
        self.trace, self._folds = Trace(), folds
        self._flows = objects.Flows(found)
        self._running: list[object] = []
        self._calls: list[int] = []  # the ids of the call expressions that are under way
        self._text = found.names.string
        self._steps = 0
        self.trace.state.places |= {BYTES: symbol(), OUTPUT: symbol()}

    def run_stage(self, index: int, root: effects.Node) -> None:
        trace, before = self.trace, self.trace.state.copy()
        trace.line, self._steps, self._running, self._calls = Line(index), 0, [], []
        try:
            self._call(value_of(root), [packets.PACKET], {})
        except DeadEnd:
            trace.state = before
        except (Lost, RecursionError):
            trace.state = before.copy()
            trace.unknown("it is too intricate to follow", packets.PACKET)
        places = trace.state.places
        if places[BYTES] is not before.places[BYTES]:  # its layers may be found again
            places[BYTES] = symbol()
        for place in [place for place in places if place[0] == LOCAL]:
            del places[place]
        places |= {(META, place[1]): value for place, value in places.items() if place[0] == ONWARD}
        trace.state.stopped = False

    # Calls

    def _call(self, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        trace, everything = self.trace, [*args, *keywords.values()]
        match callee.kind, callee.label:
            case "choice", _:
                return self._call_any(callee.args, args, keywords)
            case "closure", (code, frame):
                return self._enter(frame.node, code, frame, callee.args, args, keywords)
            case "layout", view if args[0].kind == "packet":
                return term("header", view, *args)
            case "foreign", node:
                return operations.call_foreign(trace, node.original, args, keywords, self._folds)
            case "function", node if node.original.__module__ == addresses.__name__:
                address = term("unsigned", None, operations.apply(trace, node, everything, False))
                return operations.unpack(trace, address, 2) if node.original is addresses.ipv6 else address
            case "function", node if node.original in operations.BIT_FUNCTIONS:
                return operations.call_bits(trace, node.original, everything)
            case "function", node if node.original is local_array.local:
                given = dict(zip(("size", "dtype"), args, strict=False)) | dict(keywords)
                return local_arrays.make(trace, tuple(self._calls), given, self._text)
            case "function", effects.BuiltIn(original=function):
                return packets.call_built_in(trace, function, everything)
            case "function", node if primitive := objects.flow_primitive(node):
                return self._call_flow(*primitive, everything)
            case "function", node if node.original in (join_fragment, join_segment):
                return self._call_join(node.original is join_fragment, *everything)
            case "function", node:
                defaults = [*map(value_of, node.defaults)]
                return self._enter(node, node.function.__code__, None, defaults, args, keywords)
            case "method", name if callee.args[0].kind == "packet":
                return packets.call_method(
                    trace, callee.args[0], name, everything if len(keywords) < 2 else [symbol(), *everything]
                )
            case "method", name if callee.args[0].kind == "payload":
                return packets.call_payload(
                    trace,
                    callee.args[0],
                    name,
                    *(everything if len(keywords) < 2 else [symbol(), *everything]),
                )
            case "method", name if callee.args[0].is_a("table") and not keywords:
                return tables.call_method(trace, callee.args[0], name, args)
        return trace.unknown("it calls a Python object", callee, *everything)

    def _call_any(
        self,
        callees: Sequence[Value | None],
        args: Sequence[Value],
        keywords: Mapping[str, Value],
        is_used: bool = True,
    ) -> Value:
        """Calls one of some functions, where None does nothing."""
        before, outcomes = self.trace.state, []
        for callee in callees:
            self.trace.state = before.copy()
            try:
                result = self._call(callee, args, keywords) if callee else symbol()
            except DeadEnd:
                continue
            if callees[0] is None and is_used:
                self.trace.use(result)
            outcomes.append((self.trace.state, result))
        return self._rejoin(outcomes)

    def _rejoin(self, outcomes: Sequence[tuple[State, Value]]) -> Value:
        if not outcomes:
            raise DeadEnd
        selector = symbol()
        self.trace.state = merge([state for state, _ in outcomes], selector)
        return join([result for _, result in outcomes], selector)

    def _enter(
        self,
        node: effects.Function,
        code: CodeType,
        outer: Frame | None,
        defaults: Sequence[Value],
        args: Sequence[Value],
        keywords: Mapping[str, Value],
    ) -> Value:
        trace, routine = self.trace, routine_of(code)
        arguments = _bind(code, defaults, args, keywords)
        if routine is None or arguments is None or (node, code) in self._running:
            why = (
                "it calls itself" if (node, code) in self._running else "it has code that only Python can run"
            )
            if trace.line.code is None and has_sites(node.function):
                trace.line = Line(trace.line.stage, node.function.__code__, code.co_firstlineno)
            return trace.unknown(why, *args, *keywords.values(), *[packets.PACKET] * bool(outer))
        if not self._folds:
            arguments = {
                name: value if value.integer is None else symbol() for name, value in arguments.items()
            }
        frame, line, caller = Frame(node, code, routine, outer, arguments), trace.line, trace.state
        self._running.append((node, code))
        pending = {routine.order[0]: [caller.keeping(())]}
        self._run_blocks(frame, routine.order, pending)
        self._running.pop()
        trace.line, trace.state = line, caller
        if pending:
            raise Lost
        if not frame.returns and line.stage in trace.opaque:  # the caller may catch what it raises
            return symbol()
        result = self._rejoin([*frame.returns.values()])
        trace.state.places.update(item for item in caller.places.items() if isinstance(item[0], str))
        if trace.state.get(TOUCHED) is not caller.get(TOUCHED):
            self._note_touched()
        results = [frame.returns[label][1] if label in frame.returns else NONE for label in routine.results]
        if all(each.kind == "nothing" for each in results):
            return term("nothing", node.function.__name__ if outer is None else code.co_name)
        return NONE if result.kind == "nothing" else result

    def _call_flow(self, search: Search, name: str, args: Sequence[Value]) -> Value:
        trace, (flow, is_idle) = self.trace, self._flows.describe(search)
        if len(args) < 2 or args[0].kind != "packet" or not args[1].plain or search in self._running:
            return trace.unknown("it uses a flow table in a way that cannot be followed", *args)
        tables.consume(trace, *args[1:])
        key = bits(args[1])
        if name == "touch" and not (key.kind == "entry" and key.label == flow):
            key = term("entry", flow, key)
        trace.state.last = call = FlowCall([trace.state.last], trace.line, flow, name, key)
        trace.flow_calls.append(call)
        for slot in flow.columns:
            tables.change(trace, slot)
        if is_idle:
            self._running.append(search)
            self._ask_is_idle(value_of(is_idle), args[0], term("entry", flow, symbol()))
            self._running.pop()
        elif flow.has_is_idle:
            trace.unknown("its flow table's is_idle cannot be followed", packets.PACKET)
        if name == "touch":
            trace.state.places[TOUCHED] = key
            self._note_touched()
        entry = term("entry", flow, symbol())
        return {"look_up": entry, "find_or_add": tuple_of([entry, symbol()])}.get(name) or symbol()

    def _call_join(self, gives_pair: bool, pkt: Value, flow: Value, *rest: Value) -> Value:
        """It changes one bucket, and calls its last argument at will. To follow it would take seconds."""
        row = flow.args[flow.label.index("row")]
        self.trace.flags.add("coalesced_reads")
        tables.consume(self.trace, flow, *rest[:-1])
        tables.store(self.trace, row, symbol(), symbol())
        for _ in range(2):
            self._call_any([None, rest[-1]], [pkt, symbol(), symbol()], {}, is_used=False)
        return tuple_of([symbol(), symbol()]) if gives_pair else symbol()

    def _ask_is_idle(self, is_idle: Value, pkt: Value, entry: Value) -> None:
        """It is called any number of times, so one call shows all only if it leaves the packet as it was."""
        before = self.trace.state
        self._call_any([None, is_idle], [pkt, entry, symbol()], {})
        changed = {place for place, _ in self.trace.state.places.items() - before.places.items()}
        if any(place in (BYTES, BODY, OUTPUT) or place[0] == META for place in changed):
            self.trace.unknown("its flow table's is_idle changes the packet", packets.PACKET)

    def _note_touched(self) -> None:
        """From here on, whatever holds the number that was given to `touch` holds an entry."""
        places = self.trace.state.places
        entry = places[TOUCHED]
        if entry.kind == "entry" and entry.args[0].kind != "const":
            places |= {place: entry for place, value in places.items() if bits(value) is entry.args[0]}

    # Control flow

    def _run_blocks(self, frame: Frame, order: Sequence[int], pending: Pending) -> None:
        """What is left pending is for blocks that are not among these."""
        for label in order:
            if label not in pending:
                continue
            live = frame.routine.live[label]
            states = pending.pop(label)
            if len(states) > 1 or label in frame.routine.loops:
                states = [state.keeping(live) for state in states]
            state = merge(states, symbol()) if len(states) > 1 else states[0]
            if label in frame.routine.loops:
                self.trace.loops += 1
                self._run_loop(frame, label, state, pending)
                self.trace.loops -= 1
            else:
                self._run_block(frame, label, state, pending)

    def _run_loop(self, frame: Frame, head: int, state: State, pending: Pending) -> None:
        """Runs one turn that stands for all, from a state in which whatever the loop changes is unknown."""
        loop = frame.routine.loops[head]
        varying = {frame.place(name) for name in loop.assigned} & state.places.keys()
        for _ in range(MAX_TURNS):
            repeat = Repeat([], symbol().age)
            start = State(dict(state.places), Event([state.last, repeat]), state.stopped)
            start.places |= {place: widen(value) for place in varying if (value := state.get(place))}
            ends: Pending = {}
            self._run_block(frame, head, start.copy(), ends)
            self._run_blocks(frame, loop.order[1:], ends)
            again = [each.keeping(frame.routine.live[head]) for each in ends.pop(head, [])]
            repeat.before = [each.last for each in again]
            merged = merge([start, *again], symbol()).places
            changed = {place for place, value in merged.items() if value is not start.get(place)}
            if changed <= varying and all(
                close_loop(start.places[place], merged[place]) for place in changed
            ):
                for label, states in ends.items():
                    pending.setdefault(label, []).extend(states)
                return
            varying |= changed
            state = State(merged, state.last, state.stopped)
        raise Lost

    def _run_block(self, frame: Frame, label: int, state: State, pending: Pending) -> None:
        trace, block, sited = self.trace, frame.routine.blocks[label], has_sites(frame.node.function)
        trace.state = state
        self._steps += len(block.body)
        if self._steps > MAX_STEPS:
            raise Lost
        for statement in block.body:
            if sited:
                trace.line = Line(trace.line.stage, frame.node.function.__code__, statement.loc.line)
            try:
                self._execute(frame, statement)
            except DeadEnd:
                return
        end, targets = block.terminator, block.terminator.get_targets()
        if isinstance(end, ir.Return):
            result = self._get(frame, end.value)
            places = trace.state.places.items()
            trace.state.places = {
                p: value for p, value in places if not (isinstance(p, str) or p[0] is frame)
            }
            frame.returns[label] = trace.state, result
        elif isinstance(end, ir.Branch):
            trace.use(condition := self._get(frame, end.cond))
            if self._folds and (known := operations.truth(condition)) is not None:
                targets = [end.truebr if known else end.falsebr]
        for target in targets:
            pending.setdefault(target, []).append(trace.state.copy() if len(targets) > 1 else trace.state)

    # Statements and expressions

    def _get(self, frame: Frame, variable: Any) -> Value:
        value = self.trace.state.places.get(frame.place(variable.name)) or symbol()
        if not value.plain:
            self.trace.choices.add(value)
        return value

    def _execute(self, frame: Frame, statement: Any) -> None:
        trace = self.trace
        if isinstance(statement, ir.Assign):
            value = self._evaluate(frame, statement.value)
            trace.state.places[frame.place(statement.target.name)] = value
        elif isinstance(statement, ir.SetItem):
            owner, index, value = (
                self._get(frame, v) for v in (statement.target, statement.index, statement.value)
            )
            operations.set_item(trace, owner, index, value)
        elif isinstance(statement, ir.SetAttr):
            owner, value = self._get(frame, statement.target), self._get(frame, statement.value)
            if owner.kind == "packet":
                packets.put(trace, statement.attr, value)
            elif owner.kind == "header":
                headers.put(trace, owner, statement.attr, value)
            elif owner.kind == "meta":
                packets.put_meta(trace, statement.attr, value)
            else:
                trace.unknown("it changes a Python object", owner, value)
        elif not isinstance(statement, ir.Terminator | ir.Del):
            self._unknown(frame, statement)

    def _unknown(self, frame: Frame, code: Any) -> Value:
        values = [self._get(frame, variable) for variable in code.list_vars()]
        return self.trace.unknown("it has code that only Python can run", *values)

    def _evaluate(self, frame: Frame, source: Any) -> Value:
        if isinstance(source, ir.Var):
            return self._get(frame, source)
        if isinstance(source, ir.Expr):
            return self._expression(frame, source)
        if isinstance(source, ir.Arg):
            return frame.arguments[frame.code.co_varnames[source.index]]
        if isinstance(source, ir.Const):
            return _literal(frame.node, source.value)
        if isinstance(source, ir.FreeVar):
            return self._free_variable(frame, source.name)
        if isinstance(source, ir.Global):  # Numba adds some of its own
            return value_of(frame.node.variables.get(source.name) or effects.Foreign(source.value))
        return self.trace.unknown("it has code that only Python can run", packets.PACKET)

    def _free_variable(self, frame: Frame, name: str) -> Value:
        while frame.outer:
            frame = frame.outer
            if name in frame.code.co_cellvars:
                held = self.trace.state.places.get((frame, name))
                return held or self.trace.unknown(
                    "it uses a function after its maker returned", packets.PACKET
                )
        return value_of(frame.node.cells[frame.code.co_freevars.index(name)])

    def _expression(self, frame: Frame, expression: Any) -> Value:
        trace = self.trace

        def get(name: str) -> Value:
            return self._get(frame, getattr(expression, name))

        match expression.op:
            case "cast":
                return get("value")
            case "binop" if expression.fn is operator.contains and _has_members(get("lhs")):
                return self._call(self._attribute(get("lhs"), effects.STAGE_CONTAINS), [get("rhs")], {})
            case "binop":
                return operations.apply(trace, expression.fn, [get("lhs"), get("rhs")], self._folds)
            case "inplace_binop" if get("lhs").kind in DATA or _joins_tuples(expression, get("rhs")):
                return operations.apply(trace, expression.immutable_fn, [get("lhs"), get("rhs")], self._folds)
            case "unary":
                return operations.apply(trace, expression.fn, [get("value")], self._folds)
            case "build_tuple" | "build_set":
                return tuple_of(self._get(frame, item) for item in expression.items)
            case "getattr":
                return self._attribute(get("value"), expression.attr)
            case "getitem":
                return operations.get_item(trace, get("value"), get("index"))
            case "static_getitem":
                return operations.get_item(trace, get("value"), _literal(frame.node, expression.index))
            case "exhaust_iter":
                return operations.unpack(trace, get("value"), expression.count)
            case "getiter":
                return term("iterator", None, get("value"))
            case "iternext":
                return tuple_of([operations.next_item(trace, get("value")), symbol()])
            case "pair_first" | "pair_second":
                return get("value").args[1 if expression.op == "pair_second" else 0]
            case "null" | "undef":
                return symbol()
            case "make_function":
                given = expression.defaults or ()
                defaults = (
                    [self._get(frame, v) for v in given] if isinstance(given, tuple) else get("defaults").args
                )
                return term("closure", (expression.code, frame), *defaults)
            case "call" if not expression.varkwarg and (
                not expression.vararg or get("vararg").kind == "tuple"
            ):
                args = [self._get(frame, arg) for arg in expression.args]
                args += get("vararg").args if expression.vararg else ()
                keywords = {name: self._get(frame, v) for name, v in expression.kws}
                self._calls.append(id(expression))
                try:
                    return self._call(get("func"), args, keywords)
                finally:
                    self._calls.pop()
        return self._unknown(frame, expression)

    def _attribute(self, owner: Value, name: str) -> Value:
        trace = self.trace
        if owner.is_a("table"):
            return tables.get(trace, owner, name)
        match owner.kind:
            case "packet":
                return packets.get(trace, owner, name)
            case "header":
                return headers.get(trace, owner, name)
            case "meta":
                return packets.get_meta(trace, name)
            case "payload" if name in PAYLOAD_METHODS:
                return term("method", name, owner)
            case "tuple" if name in owner.label:
                return owner.args[int(owner.label.index(name))]
            case "choice":
                return operations.for_each(owner, lambda option: self._attribute(option, name))
            case "object" if name in getattr(owner.label, "attributes", ()):
                return value_of(owner.label.attributes[name])
        trace.check(owner)
        return trace.unknown(f"it uses a Python object's {name!r}", owner)


def _has_members(owner: Value) -> bool:
    return owner.kind == "object" and effects.STAGE_CONTAINS in getattr(owner.label, "attributes", ())


def _joins_tuples(expression: Any, right: Value) -> bool:
    """Any other operator that works in place on an object changes it."""
    return expression.immutable_fn is operator.add and right.kind == "tuple"


def _literal(node: effects.Function, value: Any) -> Value:
    if isinstance(value, int):
        return objects.number(value, value)
    if value is None or isinstance(value, float):
        return const(value)
    if isinstance(value, slice):
        return term("slice", None, *map(const, (value.start, value.stop, value.step)))
    if isinstance(value, tuple):
        return tuple_of(_literal(node, item) for item in value)
    known = node.literals.get(effects.literal_key(value))
    return value_of(known) if known else term("op", ("literal", repr(value)))


def _bind(
    code: CodeType, defaults: Sequence[Value], args: Sequence[Value], keywords: Mapping[str, Value]
) -> dict[str, Value] | None:
    """Each parameter's value, or None if the call is wrong."""
    count, starred = code.co_argcount, code.co_flags & inspect.CO_VARARGS
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    bound = dict(zip(reversed(names[:count]), reversed(defaults), strict=False))
    bound |= dict(zip(names[:count], args, strict=False)) | dict(keywords)
    if bound.keys() != set(names) or (len(args) > count and not starred):
        return None
    return bound | ({code.co_varnames[len(names)]: tuple_of(args[count:])} if starred else {})
