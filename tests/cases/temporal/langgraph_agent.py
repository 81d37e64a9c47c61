"""A LangGraph agent. The library gives each message, task and checkpoint a random id."""

from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from temporalio.langgraph import LangGraphPlugin, graph


async def answer(state: MessagesState) -> dict:
    return {"messages": [{"role": "assistant", "content": f"{len(state['messages'])} messages so far"}]}


def plugin() -> LangGraphPlugin:
    chat = StateGraph(MessagesState)
    chat.add_node("answer", answer, metadata={"execute_in": "activity", "start_to_close_timeout": timedelta(seconds=30)})
    chat.add_edge(START, "answer")
    return LangGraphPlugin(graphs={"chat": chat})


@workflow.defn
class Chat:
    @workflow.run
    async def run(self, prompts: list[str]) -> str:
        chat = graph("chat").compile(checkpointer=InMemorySaver())
        messages = [{"role": "system", "content": "Be brief."}]
        for prompt in prompts:
            messages.append({"role": "user", "content": prompt})
            state = await chat.ainvoke({"messages": messages}, {"configurable": {"thread_id": "1"}})
            self.messages, messages = state["messages"], []
        return self.messages[-1].content
