"""The precautions that keep the episodes of a user's environment independent of each other."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Isolation:
    """How episodes are isolated. By default, instances are reused and share one process."""

    generators: frozenset[str] = frozenset()
    """Names of the shared random generators that are seeded, saved and restored per episode."""

    seeds_instance_generators: bool = False
    """Whether each episode also seeds the instance's generators, which its `reset` does not."""

    instance_per_episode: bool = False
    process_per_env: bool = False
    process_per_episode: bool = False

    is_repeatable: bool = True
    """Whether the seed and the actions determine an episode."""

    @property
    def unrepeatable(self) -> Isolation:
        """The isolation for an environment whose episodes the seed does not determine.

        Replays cannot test such an environment, so it gets every inexpensive precaution.
        """
        return replace(self, instance_per_episode=True, process_per_env=True, is_repeatable=False)

    @property
    def stricter(self) -> Isolation:
        """The next level: an instance per episode, then a process per env, then unrepeatable."""
        if not self.instance_per_episode:
            return replace(self, instance_per_episode=True)
        return self.unrepeatable if self.process_per_env else replace(self, process_per_env=True)

    @property
    def description(self) -> str:
        """The text of the dataset attribute `isolation`. It is empty for the default."""
        if not self.is_repeatable:
            return (
                "The seed does not fix its episodes. Errors and intervals include its own "
                "randomness, and a rerun gives other numbers."
            )
        sentences = []
        if self.generators or self.seeds_instance_generators:
            sentences.append(
                "Each episode's seed also set the random generators that `reset` does not own."
            )
        if self.process_per_episode:
            sentences.append("Each episode ran in a process of its own.")
        else:
            if self.process_per_env:
                sentences.append("Its copies share state, so each ran in a process of its own.")
            if self.instance_per_episode:
                sentences.append(
                    "A copy remembers earlier episodes, so each episode got a new one."
                )
        return " ".join(sentences)
