import { panel } from "./dom.js";
import { buildNode } from "./node.js";

export default panel("node", buildNode);
