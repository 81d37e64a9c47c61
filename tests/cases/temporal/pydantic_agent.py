"""A pydantic-ai agent. The library stamps each request with the time and a random id."""

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability
    from pydantic_ai.models.test import TestModel

agent = Agent(TestModel(), name="helper", instructions="Be brief.", capabilities=[TemporalDurability()])
plugin = PydanticAIPlugin


@agent.tool_plain
async def weather(city: str) -> str:
    return f"sunny in {city}"


@workflow.defn
class Chat(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [agent]

    def __init__(self) -> None:
        self.messages = []

    @workflow.run
    async def run(self, prompts: list[str]) -> str:
        for prompt in prompts:
            answer = await agent.run(prompt, message_history=self.messages)
            self.messages = answer.all_messages()
        return answer.output
