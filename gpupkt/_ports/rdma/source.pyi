from gpupkt._engine.port import Source

class VerbsSource(Source):
    lost: int
