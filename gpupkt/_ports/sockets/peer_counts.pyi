from gpupkt._ports.sockets.endpoint import Address

class PeerCounts:
    def rows(self, family: int, bound_to: str) -> list[tuple[Address, str, int]]: ...
