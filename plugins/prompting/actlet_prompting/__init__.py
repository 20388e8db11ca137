"""What planners and adapters share: prompts, tool definitions, and reading replies.

A planner's round is three steps:

    offer = tool_offer(round.catalog, round.renderer, round.limits)
    reply = await round.model.complete(await messages(round, INSTRUCTIONS, offer), offer.tools)
    steps = offer.steps(reply)  # none if the reply is an answer

An adapter has no round, and puts everything in the tool's description:

    offer = program_offer(view, renderer, limits, direct=False)
    tool = program_tool(f"{program_instructions(limits, sandbox)}\\n\\n{offer.text}")

If `offer.whole` is False, `offer.tools` define the two of `actlet.discovery_actions`.
"""

from .names import CALL_TOOL, PROGRAM_TOOL, ToolNames, action_tool, tool_names
from .offers import Offer, text_offer, tool_offer
from .programs import program_instructions, program_offer, program_tool, staging_instructions
from .replies import read_calls
from .transcripts import messages, transcript

__all__ = [
    "CALL_TOOL",
    "PROGRAM_TOOL",
    "Offer",
    "ToolNames",
    "action_tool",
    "messages",
    "program_instructions",
    "program_offer",
    "program_tool",
    "read_calls",
    "staging_instructions",
    "text_offer",
    "tool_names",
    "tool_offer",
    "transcript",
]
