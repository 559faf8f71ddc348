import { panel } from "./dom.js";
import { buildGraph } from "./graph.js";

export default panel("graph", buildGraph);
